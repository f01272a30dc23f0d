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

variable "project" {
  description = "The project's id."
  type        = string
}

variable "region" {
  description = "The instances are spread over its zones."
  type        = string
}

variable "image" {
  description = "An image or a family with cloud-init and curl, that supports Shielded VM. Google's Debian images have no cloud-init."
  type        = string
}

variable "instance_type" {
  description = "The machine type."
  type        = string
  default     = "e2-small"
}

variable "subnetwork" {
  description = "The self link of a subnetwork with a route to the plane and to the pods."
  type        = string
}

variable "network_tags" {
  description = "For firewall rules, which must let pods reach the group's ports."
  type        = list(string)
  default     = []
}
