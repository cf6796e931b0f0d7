# The deployments of `naopipe serve`, for a work pool. docs/deployment.md has the commands.
# `prefect deploy` fills in the variables from its environment.
name: naopipe

# The workers have naopipe installed, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $NAOPIPE_FOLDER }}"

definitions:
  step: &step
    name: pool
    parameters:
      config: "{{ $NAOPIPE_CONFIG }}"
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: naopipe

deployments:
  - <<: *step
    entrypoint: naopipe.flows.scheduled.curation
  - <<: *step
    entrypoint: naopipe.flows.scheduled.extraction
  - <<: *step
    entrypoint: naopipe.flows.scheduled.training
  - <<: *step
    entrypoint: naopipe.flows.scheduled.chain
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
