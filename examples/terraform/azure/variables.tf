variable "name" {
  description = "Names the cloud's resources and the policy. It has 6 to 30 lower-case letters, digits and hyphens."
  type        = string
}

variable "user_data" {
  description = "What `onboarding-plane cloud-init NAMESPACE/GROUP` prints, with any additions of yours."
  type        = string
}

variable "group_labels" {
  description = "Labels in the WorkloadGroup's own metadata. The instances may join each group of the namespace that has them."
  type        = map(string)
}

variable "size" {
  description = "The least and the most instances."
  type        = object({ min = number, max = number })
  default     = { min = 2, max = 10 }

  validation {
    condition     = 1 <= var.size.min && var.size.min <= var.size.max
    error_message = "The size needs 1 <= min <= max. A group that scales by CPU cannot grow from no instances."
  }
}

variable "region" {
  description = "The location, as in westeurope."
  type        = string
}

variable "zones" {
  description = "The availability zones. Give [] in a region that has none."
  type        = list(string)
  default     = ["1", "2", "3"]
}

variable "image" {
  description = "An image with cloud-init and curl: its resource id, or PUBLISHER:OFFER:SKU:VERSION."
  type        = string

  validation {
    condition     = startswith(var.image, "/") || length(split(":", var.image)) == 4
    error_message = "Give the image as a resource id, or as in Canonical:ubuntu-24_04-lts:server:latest."
  }
}

variable "instance_type" {
  description = "The VM size."
  type        = string
  default     = "Standard_D2s_v5"
}

variable "subnet_id" {
  description = "A subnet with a route to the plane and to the pods. Its security group must let pods reach the group's ports."
  type        = string
}

variable "ssh_public_key" {
  description = "For the account azureuser. Azure demands a key or a password."
  type        = string
}

variable "drain_seconds" {
  description = "How long an instance lives on after it is chosen for scale-in. It is rounded up to minutes."
  type        = number
  default     = 300

  validation {
    condition     = 300 <= var.drain_seconds && var.drain_seconds <= 900
    error_message = "Azure's notice of termination lasts from 5 to 15 minutes. Give drain_seconds from 300 to 900."
  }
}
