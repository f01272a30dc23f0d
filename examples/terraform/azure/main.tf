terraform {
  required_version = ">= 1.9"
  required_providers {
    azurerm = { source = "hashicorp/azurerm", version = "~> 4.0" }
  }
}

data "azurerm_client_config" "this" {}

locals {
  image_is_id = startswith(var.image, "/")
}

module "join" {
  source          = "../join"
  name            = var.name
  user_data       = var.user_data
  user_data_limit = 65535
  group_labels    = var.group_labels
  matcher = jsonencode({
    azure = {
      subscriptions  = [data.azurerm_client_config.this.subscription_id]
      resourceGroups = [azurerm_resource_group.this.name]
    }
  })
}

# A policy cannot name a scale set, so this one has a resource group to itself. Put no other VM in it.
resource "azurerm_resource_group" "this" {
  name     = var.name
  location = var.region
}

resource "azurerm_linux_virtual_machine_scale_set" "this" {
  name                = var.name
  resource_group_name = azurerm_resource_group.this.name
  location            = azurerm_resource_group.this.location
  zones               = var.zones
  sku                 = var.instance_type
  instances           = var.size.min
  custom_data         = base64encode(module.join.user_data)
  source_image_id     = local.image_is_id ? var.image : null
  admin_username      = "azureuser"

  # Spare VMs could join, and would then be deleted with no notice.
  overprovision = false

  dynamic "source_image_reference" {
    for_each = local.image_is_id ? [] : [split(":", var.image)]
    content {
      publisher = source_image_reference.value[0]
      offer     = source_image_reference.value[1]
      sku       = source_image_reference.value[2]
      version   = source_image_reference.value[3]
    }
  }

  admin_ssh_key {
    username   = "azureuser"
    public_key = var.ssh_public_key
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "StandardSSD_LRS"
  }

  network_interface {
    name    = "mesh"
    primary = true

    # With no public_ip_address there is none.
    ip_configuration {
      name      = "mesh"
      primary   = true
      subnet_id = var.subnet_id
    }
  }

  # The agent drains on the Terminate event. It does not approve the event, so the notice runs its whole time.
  termination_notification {
    enabled = true
    timeout = "PT${ceil(var.drain_seconds / 60)}M"
  }

  # The autoscaler owns the number.
  lifecycle {
    ignore_changes = [instances]
  }
}

resource "azurerm_monitor_autoscale_setting" "cpu" {
  name                = var.name
  resource_group_name = azurerm_resource_group.this.name
  location            = azurerm_resource_group.this.location
  target_resource_id  = azurerm_linux_virtual_machine_scale_set.this.id

  profile {
    name = "cpu"

    capacity {
      minimum = var.size.min
      default = var.size.min
      maximum = var.size.max
    }

    dynamic "rule" {
      for_each = {
        Increase = { operator = "GreaterThan", threshold = 60 }
        Decrease = { operator = "LessThan", threshold = 25 }
      }
      content {
        metric_trigger {
          metric_resource_id = azurerm_linux_virtual_machine_scale_set.this.id
          metric_name        = "Percentage CPU"
          statistic          = "Average"
          time_aggregation   = "Average"
          time_grain         = "PT1M"
          time_window        = "PT5M"
          operator           = rule.value.operator
          threshold          = rule.value.threshold
        }

        scale_action {
          direction = rule.key
          type      = "ChangeCount"
          value     = 1
          cooldown  = "PT5M"
        }
      }
    }
  }
}
