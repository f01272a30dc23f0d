output "policy" {
  description = "The OnboardingPolicy that admits these instances, as YAML."
  value       = module.join.policy
}

output "service_account" {
  description = "The address of the instances' service account, to which you grant what the application needs."
  value       = google_service_account.this.email
}
