output "policy" {
  description = "The OnboardingPolicy that admits these instances, as YAML."
  value       = module.join.policy
}

output "scale_set_id" {
  description = "The scale set's resource id."
  value       = azurerm_linux_virtual_machine_scale_set.this.id
}
