apiVersion: v2
name: onboarding-plane
description: Joins virtual machines to an Istio mesh
type: application
# A release sets both versions from its tag.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [istio, service-mesh, virtual-machines]
