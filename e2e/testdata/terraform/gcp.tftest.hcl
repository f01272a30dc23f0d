mock_provider "google" {
  mock_resource "google_service_account" {
    defaults = { email = "ledger@shared-accounts.iam.gserviceaccount.com" }
  }
}

variables {
  name         = "shop-ledger"
  group_labels = { app = "ledger" }
  project      = "ledger-prod"
  region       = "us-central1"
  image        = "ubuntu-os-cloud/ubuntu-2404-lts-amd64"
  subnetwork   = "projects/ledger-prod/regions/us-central1/subnetworks/mesh"
}

run "no_instances_are_refused" {
  command = plan
  variables {
    size = { min = 0, max = 2 }
  }
  expect_failures = [var.size]
}

run "defaults" {
  assert {
    condition     = google_compute_instance_template.this.metadata["user-data"] == var.user_data
    error_message = "The instances do not get the user data."
  }
  assert {
    condition     = google_compute_instance_template.this.service_account[0].email == google_service_account.this.email
    error_message = "The instances do not have the service account."
  }
  assert {
    condition     = length(google_compute_instance_template.this.network_interface[0].access_config) == 0
    error_message = "The instances get a public address."
  }
}
