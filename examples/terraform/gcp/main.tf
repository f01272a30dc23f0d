terraform {
  required_version = ">= 1.9"
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.0" }
  }
}

module "join" {
  source          = "../join"
  name            = var.name
  user_data       = var.user_data
  user_data_limit = 262144
  group_labels    = var.group_labels
  matcher = jsonencode({
    gcp = {
      projects = [var.project]
      regions  = [var.region]
      gce      = { serviceAccounts = [google_service_account.this.email] }
    }
  })
}

# The account has no role. It tells these instances from the project's others.
resource "google_service_account" "this" {
  project    = var.project
  account_id = var.name
}

resource "google_compute_instance_template" "this" {
  project      = var.project
  region       = var.region
  name_prefix  = "${var.name}-"
  machine_type = var.instance_type
  tags         = var.network_tags
  metadata     = { user-data = module.join.user_data }

  disk {
    source_image = var.image
    boot         = true
  }

  # With no access_config there is no public address.
  network_interface {
    subnetwork = var.subnetwork
  }

  service_account {
    email  = google_service_account.this.email
    scopes = ["cloud-platform"]
  }

  shielded_instance_config {
    enable_secure_boot = true
  }

  # A template cannot be changed, or deleted while the group uses it.
  lifecycle {
    create_before_destroy = true
  }
}

# Scale-in gives no notice. The agent drains during the shutdown, for which Compute Engine allows about 90 seconds.
resource "google_compute_region_instance_group_manager" "this" {
  project            = var.project
  region             = var.region
  name               = var.name
  base_instance_name = var.name

  version {
    instance_template = google_compute_instance_template.this.self_link_unique
  }
}

resource "google_compute_region_autoscaler" "cpu" {
  project = var.project
  region  = var.region
  name    = var.name
  target  = google_compute_region_instance_group_manager.this.id

  autoscaling_policy {
    min_replicas    = var.size.min
    max_replicas    = var.size.max
    cooldown_period = 180

    cpu_utilization {
      target = 0.6
    }
  }
}
