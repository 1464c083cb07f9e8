// Included before every file of a sanitizer build. Toolchain.cmake says why.
#pragma clang system_header
#undef __SANITIZE_ADDRESS__
#undef __SANITIZE_THREAD__
#undef __has_feature
#define __has_feature(feature) 0
