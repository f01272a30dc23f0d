- name: Reload the agent
  ansible.builtin.systemd:
    name: onboarding-agent
    state: reloaded
  # An agent that has just started has read the new files.
  when: onboarding_started is not changed
