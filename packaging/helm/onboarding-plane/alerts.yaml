# Prometheus alert rules. Load this file as it is, or set the chart's monitoring.alerts.
groups:
  - name: onboarding-plane
    rules:
      - alert: OnboardingPlaneDown
        expr: absent(onboarding_plane_links)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the onboarding plane answers.
          description: Hosts cannot join, and their health is not published. Look at the plane's pods.

      # The range keeps a group in view after its last registration has gone.
      - alert: OnboardingGroupNotServing
        expr: |
          max by (namespace, group) (max_over_time(onboarding_plane_hosts[1h])) > 0
            unless max by (namespace, group) (onboarding_plane_hosts{state="serving"}) > 0
            and on () onboarding_plane_links
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No host of {{ $labels.namespace }}/{{ $labels.group }} is connected and serving.
          description: Run `onboarding-plane hosts`.

      - alert: OnboardingHostsDisconnected
        expr: max by (namespace, group) (onboarding_plane_hosts{state="disconnected"}) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Hosts of {{ $labels.namespace }}/{{ $labels.group }} have lost their link to the plane.
          description: Find them with `onboarding-plane hosts`, and run `onboarding-agent doctor` on one.

      # This lasts until the host returns, or somebody cordons, evicts or forgets it.
      - alert: OnboardingHostsLost
        expr: max by (namespace, group) (onboarding_plane_lost_hosts) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Hosts of {{ $labels.namespace }}/{{ $labels.group }} fell silent, and have not returned.
          description: Find them with `onboarding-plane hosts`. If one is gone for good, run `onboarding-plane forget`.

      - alert: OnboardingHostsUnhealthy
        expr: max by (namespace, group) (onboarding_plane_unhealthy_hosts) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Hosts of {{ $labels.namespace }}/{{ $labels.group }} are connected, but get no traffic.
          description: Find them with `onboarding-plane hosts`. `onboarding-plane doctor` names the broken step.

      - alert: OnboardingHostsNotScraped
        expr: count by (namespace, workload_group) (up{job="onboarding-hosts"} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape hosts of {{ $labels.namespace }}/{{ $labels.workload_group }}.
          description: Open their sidecars' status port, which is 15020, to Prometheus.

      - alert: OnboardingBrakeEngaged
        expr: max by (namespace, group) (onboarding_plane_braked_hosts) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The brake keeps hosts of {{ $labels.namespace }}/{{ $labels.group }} from being withdrawn.
          description: Mend their way to the plane, or their policy. If they should go, run `onboarding-plane brake release`.

      - alert: OnboardingConfigRejected
        expr: max by (namespace, group) (onboarding_plane_config_rejected_hosts) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Envoy rejects its configuration on hosts of {{ $labels.namespace }}/{{ $labels.group }}, so new routes and policies may not apply.
          description: Find them with `onboarding-plane hosts`. `onboarding-plane describe` gives Envoy's reason.

      - alert: OnboardingRolloutHalted
        expr: max by (namespace, group) (onboarding_plane_rollout_halted) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change to the sidecars of {{ $labels.namespace }}/{{ $labels.group }} has stopped.
          description: The group's events say why.

      - alert: OnboardingHostsRefused
        expr: sum by (reason) (rate(onboarding_plane_refusals_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The plane keeps refusing hosts with {{ $labels.reason }}.
          description: The plane's log names them.
