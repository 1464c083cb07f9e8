docker build --file deploy/kubernetes/Dockerfile --tag feedline:0.1.0 .
# Push it, and put its name in deploy/kubernetes/kustomization.yaml.
kubectl apply --kustomize deploy/kubernetes
