# What the three clouds' modules share: the check of the user data, and the policy.

terraform {
  required_version = ">= 1.9"
}

locals {
  # cloud-init ignores a file that starts with a byte order mark, as some editors on Windows save it.
  user_data = replace(trimprefix(var.user_data, "\ufeff"), "\r\n", "\n")
  files     = try({ for file in yamldecode(local.user_data).write_files : file.path => try(file.content, "") }, {})
  namespace = try(yamldecode(local.files["/etc/onboarding-agent/onboarding.config.yaml"]).workloadGroup.namespace, "")
}

variable "name" {
  description = "The policy's name."
  type        = string

  validation {
    condition     = can(regex("^[a-z][-a-z0-9]{4,28}[a-z0-9]$", var.name))
    error_message = "The name must suit Kubernetes and each cloud: give 6 to 30 lower-case letters, digits and hyphens, as in shop-ledger."
  }
}

variable "user_data" {
  description = "What `onboarding-plane cloud-init NAMESPACE/GROUP` prints."
  type        = string
}

variable "user_data_limit" {
  description = "The bytes of user data that the cloud takes."
  type        = number
}

variable "group_labels" {
  description = "Labels in the WorkloadGroup's own metadata."
  type        = map(string)

  validation {
    condition     = length(var.group_labels) > 0
    error_message = "With no group_labels the instances could join every group of the namespace. Give labels that only their WorkloadGroup has in its metadata."
  }
}

variable "matcher" {
  description = "One item of the policy's workloads, as JSON."
  type        = string
}

output "user_data" {
  description = "The user data, as cloud-init reads it."
  value       = local.user_data

  precondition {
    condition     = startswith(local.user_data, "#cloud-config\n") && local.namespace != ""
    error_message = "The user_data is not a cloud-config that names a group. Give the text that `onboarding-plane cloud-init NAMESPACE/GROUP` prints, as in file(\"user-data\")."
  }

  precondition {
    condition     = !contains(keys(local.files), "/etc/onboarding-agent/join-token")
    error_message = "The user_data holds a join token, which would win over the cloud's identity, and expire. Run `onboarding-plane cloud-init` without --token."
  }

  precondition {
    # length() counts characters, and base64 has four for every three bytes.
    condition     = floor(length(replace(base64encode(local.user_data), "=", "")) * 3 / 4) <= var.user_data_limit
    error_message = "The user_data is over the ${var.user_data_limit} bytes that this cloud takes. Move your own files into the image."
  }
}

output "policy" {
  description = "The OnboardingPolicy, as YAML."
  value = yamlencode({
    apiVersion = "authorization.onboarding.tetrate.io/v1alpha1"
    kind       = "OnboardingPolicy"
    metadata   = { name = var.name, namespace = local.namespace }
    spec = {
      allow = [{
        workloads = [jsondecode(var.matcher)]
        onboardTo = [{ workloadGroupSelector = { matchLabels = var.group_labels } }]
      }]
    }
  })
}
