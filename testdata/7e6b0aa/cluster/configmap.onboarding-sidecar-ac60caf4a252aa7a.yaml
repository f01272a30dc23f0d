apiVersion: v1
data:
  architecture: amd64
  image: 127.0.0.1:30054/istio/proxyv2:1.40.1
  manifest: sha256:cc4216d69bd90e91478faaf91333effb73c71ea7082d02c8a9fb808cd9b5baf9
  sha256: dbb454866a29fb7fead1e4894eae4043142a94f73fa709f481d9fb509eb95b58
  version: 1.40.1
immutable: true
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-26T11:37:41Z"
  labels:
    onboarding.mesh.internal/sidecar: dbb454866a29fb7fead1e4894eae4043
  name: onboarding-sidecar-ac60caf4a252aa7a
  namespace: onboarding-system
  resourceVersion: "346"
  uid: 502cac72-fa0d-4c48-9c7d-1d44dc077c09
