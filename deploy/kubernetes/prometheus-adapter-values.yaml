# Values for prometheus-adapter's Helm chart, which give the autoscaler its metric. Prometheus must
# scrape the dispatcher's pod, as in prometheus-scrape.yaml.
rules:
  external:
    - seriesQuery: feedline_workers{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      name: {as: feedline_workers_needed}
      # The autoscaler ignores a change of 10% or less. So a smaller shortage is raised to the least
      # number that it heeds: 45, for 40 workers where 43 are needed. A dispatcher that has no
      # estimate gives 0. One that is down gives nothing, and then the workers stay.
      metricsQuery: >-
        (
          floor(1.1 * max(feedline_workers{state="present",<<.LabelMatchers>>})) + 1
          > (
            max(feedline_workers_needed{<<.LabelMatchers>>})
            > max(feedline_workers{state="present",<<.LabelMatchers>>})
          )
        )
        or max(feedline_workers_needed{<<.LabelMatchers>>})
