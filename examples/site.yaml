# Seeds a new site: allot up --site examples/site.yaml
clusters:
  - {name: main, gpu_type: H100}

budgets:
  - name: language
    share: 3
    children:
      - {name: pretraining, share: 2}
      - {name: evaluation, share: 1, cap: 8}
  - name: vision
    share: 1
    members: [admin]

# Optional. The guide's reference lists every setting: /guide/reference/settings.html on your site.
policy:
  window: 7d
  max_min_runtime: 8h
