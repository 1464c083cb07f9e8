./run build product
./run exec cmake --install build --prefix ~/feedline    # the tree may be moved afterwards
./run exec cmake -S examples/embed -B build/embed -G Ninja -DCMAKE_PREFIX_PATH="$HOME/feedline"
./run exec cmake --build build/embed
./run exec ctest --test-dir build/embed
