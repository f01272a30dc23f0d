apiVersion: onboarding.mesh.internal/v1alpha1
kind: Enrollment
metadata:
  creationTimestamp: "2026-12-26T11:37:40Z"
  generation: 1
  name: aws-5a2b9947818356fb45f7ef83eb8c7d78
  namespace: onboarding-system
  resourceVersion: "329"
  uid: a4427b9b-e0b4-4297-adc9-859a1ce94de1
spec:
  cloud:
    addresses:
    - ip: 127.77.0.2
      type: VPC
    aws:
      imageId: ami-0abcdef1234567890
    bootDisk: vol-00000000000000001
    locality: us-east-1/us-east-1a
    lookedUp: true
  group: web
  host: web-aws-aws-111122223333-us-east-1a-ec2-i-0f00ba4c000000001
  identity:
    aws:
      account: "111122223333"
      ec2:
        instanceId: i-0f00ba4c000000001
      partition: aws
      region: us-east-1
      zone: us-east-1a
  namespace: shop
  publicKey: 1HHS3QfhVMN7QqfLORbbtQzYTAcFCtK8e9mtYbaiK7M=
