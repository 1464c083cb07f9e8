# Values for prometheus-adapter's Helm chart, which give the autoscaler its metric. Prometheus must
# scrape the dispatcher's pod, as in prometheus-scrape.yaml.
rules:
  external:
    - seriesQuery: feedline_workers{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      name: {as: feedline_workers_needed}
      # 0 from a dispatcher that has no estimate. Nothing from one that is down, so the workers stay.
      metricsQuery: max(feedline_workers_needed{<<.LabelMatchers>>}) or 0 * max(feedline_workers{<<.LabelMatchers>>})
