# Beside the token, a second guard: only Feedline's own pods can connect, and those in this namespace
# with the label feedline-client=true.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: feedline
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: feedline}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: feedline}
        - podSelector:
            matchLabels: {feedline-client: "true"}
    # Prometheus. Change this to the namespace that yours runs in.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: http
