apiVersion: v1
data:
  architecture: amd64
  image: 127.0.0.1:30054/istio/proxyv2:1.40.2
  manifest: sha256:cc4216d69bd90e91478faaf91333effb73c71ea7082d02c8a9fb808cd9b5baf9
  sha256: edda8780e9bb53e783d417fd1a71519d2f4c4953b535d9ed2d972e4f04ba8f7d
  version: 1.40.2
immutable: true
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-26T11:37:49Z"
  labels:
    onboarding.mesh.internal/sidecar: edda8780e9bb53e783d417fd1a71519d
  name: onboarding-sidecar-e1b59c8a93ef5cb3
  namespace: onboarding-system
  resourceVersion: "387"
  uid: 946325dc-5705-463f-a050-789a51aec891
