# The Go test gives user_data and token_user_data, from a real plane.

variables {
  name            = "shop-ledger"
  user_data_limit = 16384
  group_labels    = { app = "ledger" }
  matcher         = "{}"
}

run "a_file_from_windows_gives_the_same_user_data" {
  variables {
    user_data = "\ufeff${replace(var.user_data, "\n", "\r\n")}"
  }
  assert {
    condition     = startswith(output.user_data, "#cloud-config\n") && !strcontains(output.user_data, "\r") && yamldecode(output.policy).metadata.namespace != ""
    error_message = "The byte order mark or the line ends were kept."
  }
}

run "a_token_is_refused" {
  command = plan
  variables {
    user_data = var.token_user_data
  }
  expect_failures = [output.user_data]
}

run "the_name_of_the_file_is_refused" {
  command = plan
  variables {
    user_data = "./user-data"
  }
  expect_failures = [output.user_data]
}

run "a_cloud_config_with_no_group_is_refused" {
  command = plan
  variables {
    user_data = "#cloud-config\nwrite_files: [{path: /etc/motd}]\n"
  }
  expect_failures = [output.user_data]
}

run "user_data_may_fill_the_limit" {
  command = plan
  variables {
    user_data_limit = length(var.user_data) + 3
    user_data       = "${var.user_data}#é"
  }
}

run "the_limit_counts_bytes" {
  command = plan
  variables {
    user_data_limit = length(var.user_data) + 2
    user_data       = "${var.user_data}#é"
  }
  expect_failures = [output.user_data]
}

run "no_labels_and_a_bad_name_are_refused" {
  command = plan
  variables {
    group_labels = {}
    name         = "Ledger_VMs"
  }
  expect_failures = [var.group_labels, var.name]
}
