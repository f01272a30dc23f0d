# The plane's advertised address.
onboarding_host: ""
onboarding_port: 15443
# The WorkloadGroup to join.
onboarding_namespace: ""
onboarding_group: ""
# The plane's roots as PEM. Leave this empty if a public CA signed its certificate.
onboarding_roots: ""
# A join token with a use for each host. Leave this empty for hosts that prove their cloud identity.
onboarding_token: ""
# How long to wait for the sidecar.
onboarding_timeout: 5m
