- name: Check the role's variables
  ansible.builtin.assert:
    that: onboarding_host | length > 0 and onboarding_namespace | length > 0 and onboarding_group | length > 0
    fail_msg: Set onboarding_host, onboarding_namespace and onboarding_group.
    quiet: true

- name: Make the agent's config directory
  ansible.builtin.file:
    path: /etc/onboarding-agent
    state: directory
    mode: "0755"

- name: Write the plane's roots
  ansible.builtin.copy:
    dest: /etc/onboarding-agent/ca.pem
    content: "{{ onboarding_roots | trim }}\n"
    mode: "0644"
  when: onboarding_roots | length > 0
  notify: Reload the agent

- name: Write the join token
  ansible.builtin.copy:
    dest: /etc/onboarding-agent/join-token
    content: "{{ onboarding_token | trim }}\n"
    mode: "0600"
  when: onboarding_token | length > 0
  no_log: true
  notify: Reload the agent

- name: Write the plane's address and the group
  ansible.builtin.copy:
    dest: /etc/onboarding-agent/onboarding.config.yaml
    content: |
      apiVersion: config.agent.onboarding.tetrate.io/v1alpha1
      kind: OnboardingConfiguration
      onboardingEndpoint:
        host: {{ onboarding_host | string | to_json }}
        port: {{ onboarding_port | int }}
      workloadGroup:
        namespace: {{ onboarding_namespace | string | to_json }}
        name: {{ onboarding_group | string | to_json }}
    mode: "0644"
  notify: Reload the agent

- name: Install the agent from the plane
  ansible.builtin.shell:
    cmd: |
      script=$(curl -fsSg --max-time 30 {{ cacert }} {{ url | quote }}) && sh -c "$script"
    creates: /usr/bin/onboarding-agent
  vars:
    cacert: "{{ '--cacert /etc/onboarding-agent/ca.pem' if onboarding_roots else '' }}"
    url: "https://{{ '[' ~ onboarding_host ~ ']' if ':' in onboarding_host else onboarding_host }}:{{ onboarding_port }}/install/install.sh"

- name: Start the agent, now and at boot
  ansible.builtin.systemd:
    name: onboarding-agent
    enabled: true
    state: started
  register: onboarding_started

- name: Apply changed files before the wait
  ansible.builtin.meta: flush_handlers

- name: Wait for the sidecar
  ansible.builtin.command:
    argv: [onboarding-agent, wait, --for, sidecar, --timeout, "{{ onboarding_timeout }}"]
  changed_when: false
