mock_provider "azurerm" {
  mock_data "azurerm_client_config" {
    defaults = { subscription_id = "0b1f6471-1bf0-4dda-aec3-111122223333" }
  }
  mock_resource "azurerm_linux_virtual_machine_scale_set" {
    defaults = { id = "/subscriptions/0b1f6471-1bf0-4dda-aec3-111122223333/resourceGroups/shop-ledger/providers/Microsoft.Compute/virtualMachineScaleSets/shop-ledger" }
  }
}

variables {
  name           = "shop-ledger"
  group_labels   = { app = "ledger" }
  region         = "eastus"
  image          = "Canonical:ubuntu-24_04-lts:server:latest"
  subnet_id      = "/subscriptions/0b1f6471-1bf0-4dda-aec3-111122223333/resourceGroups/network/providers/Microsoft.Network/virtualNetworks/mesh/subnets/vms"
  ssh_public_key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIM4r4AFjlzHV0QIamd4SmVymfW5QgcKXpjRDnfJT9aHR"
}

run "values_out_of_range_are_refused" {
  command = plan
  variables {
    drain_seconds = 901
    size          = { min = 3, max = 2 }
    image         = "ubuntu"
  }
  expect_failures = [var.drain_seconds, var.size, var.image]
}

run "an_image_of_your_own_and_a_longer_drain" {
  command = plan
  variables {
    drain_seconds = 301
    image         = "/subscriptions/0b1f6471-1bf0-4dda-aec3-111122223333/resourceGroups/images/providers/Microsoft.Compute/images/ledger"
  }
  assert {
    condition     = azurerm_linux_virtual_machine_scale_set.this.source_image_id == var.image && length(azurerm_linux_virtual_machine_scale_set.this.source_image_reference) == 0
    error_message = "The image is not given by its id alone."
  }
  assert {
    condition     = azurerm_linux_virtual_machine_scale_set.this.termination_notification[0].timeout == "PT6M"
    error_message = "The notice is not rounded up."
  }
}

run "defaults" {
  assert {
    condition     = base64decode(azurerm_linux_virtual_machine_scale_set.this.custom_data) == var.user_data
    error_message = "The instances do not get the user data."
  }
  assert {
    condition     = azurerm_linux_virtual_machine_scale_set.this.resource_group_name == "shop-ledger"
    error_message = "The scale set is not in its own resource group."
  }
  assert {
    condition     = length(azurerm_linux_virtual_machine_scale_set.this.network_interface[0].ip_configuration[0].public_ip_address) == 0
    error_message = "The instances get a public address."
  }
  assert {
    condition     = azurerm_linux_virtual_machine_scale_set.this.termination_notification[0].enabled && !azurerm_linux_virtual_machine_scale_set.this.overprovision
    error_message = "An instance can be deleted with no notice."
  }
}
