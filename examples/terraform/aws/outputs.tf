output "policy" {
  description = "The OnboardingPolicy that admits these instances, as YAML."
  value       = module.join.policy
}

output "role_name" {
  description = "The instances' IAM role, to which you attach what the application needs."
  value       = aws_iam_role.this.name
}
