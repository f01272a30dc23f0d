package podcluster

import (
	"context"
	"fmt"
	"time"

	core "k8s.io/api/core/v1"

	"mesh.internal/onboarding/lab/process"
)

// The names that the site's DNS knows. They are those of the quick start.
const (
	Registry  = "registry.example.com"
	PlaneHost = "plane.example.com"
	// Outside is a server that is in no mesh, and runs the application on ports 80 and 9000.
	Outside = "outside.example.com"
)

// These addresses exist only in the node's namespaces. Hosts follow them on the same bridge.
const (
	nodeAddress    = "10.77.0.1"
	siteDNS        = "10.77.0.2"
	outsideAddress = "10.77.0.3"
	firstHost      = 11
	podRange       = "10.244.0.0/24"
	loadBalancer   = "10.78.0.1"

	resolverFile = "resolv.conf"
	resolver     = "nameserver " + siteDNS + "\n"
)

func (c *Cluster) startNetwork(ctx context.Context) error {
	if err := c.writeFiles(map[string]string{resolverFile: resolver}); err != nil {
		return err
	}
	// The default route leads nowhere. Without one, the node could not dial a Service.
	_, err := c.node.Run(ctx, fmt.Sprintf(`ip link set lo up; ip link add lan up type bridge
		for address in %s %s %s; do ip address add $address/24 dev lan; done
		ip route add default dev lan; echo 1 >/proc/sys/net/ipv4/ip_forward
		cat %s >/etc/resolv.conf; echo 127.0.0.1 localhost >/etc/hosts`, nodeAddress, siteDNS, outsideAddress, c.path(resolverFile)))
	if err != nil {
		return err
	}
	_, err = c.Group.Start(ctx, process.Spec{Name: "outside", Command: append(c.node.EnterNetwork(),
		c.path(appFile), "serve", "--name", "outside", "--http", outsideAddress+":80", "--tcp", outsideAddress+":9000")})
	return err
}

// startDNS serves the cluster's names to pods, and the site's to everybody. Hosts ask only the site's server, as real ones do.
func (c *Cluster) startDNS(ctx context.Context) error {
	err := c.writeFiles(map[string]string{
		"site.zone": fmt.Sprintf(". 60 SOA . . 1 60 60 60 5\n%s. A %s\n%s. A %s\n%s. A %s\n",
			Registry, nodeAddress, PlaneHost, loadBalancer, Outside, outsideAddress),
		"Corefile": fmt.Sprintf(`. {
	bind %[1]s
	kubernetes cluster.local {
		kubeconfig %[3]s lab
	}
	forward . %[2]s
}
. {
	bind %[2]s
	file site.zone
}`, nodeAddress, siteDNS, c.Kubeconfig),
	})
	if err != nil {
		return err
	}
	_, err = c.Run(ctx, process.Spec{Name: "coredns", Ready: func(ctx context.Context) error {
		_, err := c.node.Run(ctx, "getent hosts "+Registry)
		return err
	}}, "coredns")
	return err
}

// startLoadBalancer plays a cloud that has one address to give. kube-proxy carries the traffic.
func (c *Cluster) startLoadBalancer(ctx context.Context) error {
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	c.background.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			var services core.ServiceList
			// Whatever fails is tried again in the next round.
			_ = c.Client.List(ctx, &services)
			for _, service := range services.Items {
				if status := &service.Status.LoadBalancer; service.Spec.Type == core.ServiceTypeLoadBalancer && len(status.Ingress) == 0 {
					status.Ingress = []core.LoadBalancerIngress{{IP: loadBalancer}}
					_ = c.Client.Status().Update(ctx, &service)
				}
			}
		}
	})
	return nil
}
