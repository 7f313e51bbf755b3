# `make docs` builds this through services/allot_docs, which adds the theme and the generated reference.
site_name: Allot
use_directory_urls: false
exclude_docs: "*.py"
plugins:
  - search: {separator: '[\s\-/,()]+', min_search_length: 2}
markdown_extensions:
  - toc: {permalink: "#"}
  - tables: {use_align_attribute: true}  # The security policy allows no inline style.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - README.md
      - quickstart.md
      - concepts.md
  - For users:
      - user/jobs.md
      - user/slurm.md
      - user/slurm-differences.md
      - user/training.md
      - user/launchers.md
      - user/managing-jobs.md
      - user/many-jobs.md
      - user/ensembles.md
      - user/sessions.md
      - user/python.md
      - user/clusters.md
      - user/timing.md
      - user/topology.md
      - user/forecasts.md
      - user/tables.md
      - user/console.md
  - For managers:
      - manager/budgets.md
      - manager/bookings.md
      - manager/footprint.md
  - For operators:
      - operator/running-a-site.md
      - operator/nodes.md
      - operator/services.md
      - operator/sign-in.md
      - operator/monitoring.md
      - operator/repairs.md
      - operator/maintenance.md
      - operator/backups.md
      - operator/classes.md
      - operator/moving-from-slurm.md
      - operator/slurm-names.md
      - operator/stores.md
      - operator/policy.md
      - operator/simulator.md
      - operator/tuning.md
  - Reference:
      - reference/cli.md
      - reference/slurm-options.md
      - reference/job-fields.md
      - reference/settings.md
      - reference/routes.md
      - benchmarks.md
      - CHANGELOG.md
  - For developers:
      - CONTRIBUTING.md
      - dev/architecture.md
      - dev/adding-a-filter.md
      - dev/adding-a-job-field.md
      - dev/testing.md
