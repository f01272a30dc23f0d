package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/programs"
)

// demo joins two hosts and makes a call from one to the other.
func demo(t lab.T) {
	start := time.Now()
	step := func(text string) { fmt.Printf("[%4.1fs] %s\n", time.Since(start).Seconds(), text) }
	show := func(text string) { fmt.Printf("        %s\n", strings.ReplaceAll(text, "\n", "\n        ")) }

	kubectl, err := programs.Find(t.Context(), "kubectl")
	if err != nil {
		t.Fatalf("%v", err)
	}
	step("Starting etcd, the Kubernetes API server and istiod")
	m := startMesh(t)
	step("Starting the plane")
	plane := m.StartPlane(lab.PlaneOptions{})

	step("Joining two hosts, each with a token from `onboarding-plane token create`")
	server := m.StartHost(lab.HostOptions{Name: "server", Token: plane.Token("server")})
	client := m.StartHost(lab.HostOptions{Name: "client", Token: plane.Token("client")})
	server.Serve()
	for _, host := range []*lab.Host{server, client} {
		status := host.AwaitServing()
		show(fmt.Sprintf("%s installed sidecar %s from the plane, and serves", status.Host, status.Sidecar.Version))
	}

	step("kubectl get workloadautoregistrations -n demo -o wide")
	table, err := programs.Output(exec.CommandContext(t.Context(), kubectl, "--kubeconfig", m.Kubeconfig,
		"--cache-dir", m.Processes.Dir, "get", "workloadautoregistrations", "-n", m.Namespace, "-o", "wide"))
	m.Check(err)
	show(table)

	step("Calling the server from the client, under STRICT mutual TLS")
	call := client.Dial("server").AwaitServers(server)
	if call.ServerID != m.Identity("server") || call.ClientID != m.Identity("client") {
		t.Fatalf("the handshake shows the wrong identities: %+v", call)
	}
	show("the client saw " + call.ServerID)
	show("the server saw " + call.ClientID)
	step("Cleaning up")
}
