# For Prometheus's own configuration. Mount cert.pem and viewer-token from the credentials at
# /etc/feedline in its pod. That token opens only the HTTP port.
scrape_configs:
  - job_name: feedline
    scheme: https
    tls_config: {ca_file: /etc/feedline/cert.pem, server_name: feedline}
    authorization: {credentials_file: /etc/feedline/viewer-token}
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=feedline}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
