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

variable "image" {
  description = "The id of an AMI with cloud-init and curl."
  type        = string
}

variable "instance_type" {
  description = "It must suit the image's architecture."
  type        = string
  default     = "t3.small"
}

variable "subnet_ids" {
  description = "Subnets with a route to the plane and to the pods."
  type        = list(string)
}

variable "security_group_ids" {
  description = "They must let pods reach the group's ports, and the instances reach the plane and the pods."
  type        = list(string)
}

variable "drain_seconds" {
  description = "How long an instance lives on after it is chosen for scale-in."
  type        = number
  default     = 300

  validation {
    condition     = 30 <= var.drain_seconds && var.drain_seconds <= 7200
    error_message = "A lifecycle hook waits from 30 to 7200 seconds. Give drain_seconds in that range."
  }
}
