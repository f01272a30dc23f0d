package identity

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

type azureAddress struct{ PrivateIPAddress, PublicIPAddress string }

type azureInterface struct {
	IPv4, IPv6 struct{ IPAddress []azureAddress }
}

func (a *azureMetadata) describe(ctx context.Context) (Host, error) {
	// Interfaces are listed in no order, but the service answers only the primary address of the primary one.
	var local atomic.Pointer[string]
	local.Store(new(""))
	instance, err := a.instance(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		ip, _, _ := net.SplitHostPort(got.Conn.LocalAddr().String())
		local.Store(&ip)
	}}))
	if err != nil {
		return Host{}, err
	}
	host := Host{InstanceID: strings.ToLower(instance.Compute.VMID), Locality: strings.ToLower(instance.Compute.Location)}
	if zone := instance.Compute.Zone; zone != "" {
		// As Kubernetes labels Azure's nodes.
		host.Locality += "/" + host.Locality + "-" + zone
	}
	for n, nic := range primaryFirst(instance.Network.Interface, *local.Load()) {
		var four, six azureAddress
		if len(nic.IPv4.IPAddress) > 0 {
			four = nic.IPv4.IPAddress[0]
		}
		if len(nic.IPv6.IPAddress) > 0 {
			six = nic.IPv6.IPAddress[0]
		}
		if n == 0 && four.PublicIPAddress == "" {
			if err := a.readPublicAddresses(ctx); err != nil && a.needsPublic && a.public.Load() == nil {
				return Host{}, a.transport.failure("Azure", "loadbalancer", err)
			}
		}
		if known := a.public.Load(); known != nil {
			four.PublicIPAddress = cmp.Or(four.PublicIPAddress, (*known)[four.PrivateIPAddress])
		}
		var on Host
		err := errors.Join(
			on.addAddress(four.PrivateIPAddress, onboardingv1.Address_TYPE_VPC),
			on.addAddress(four.PublicIPAddress, onboardingv1.Address_TYPE_INTERNET),
			on.addAddress(six.PrivateIPAddress, onboardingv1.Address_TYPE_VPC))
		switch {
		case n > 0:
			host.OtherInterfaces = append(host.OtherInterfaces, on.Addresses)
		case err != nil:
			return Host{}, a.transport.failure("Azure", "instance", err)
		default:
			host.Addresses = on.Addresses
		}
	}
	return host, nil
}

// primaryFirst moves the interface that has an address to the front, if any has.
func primaryFirst(nics []azureInterface, address string) []azureInterface {
	at := slices.IndexFunc(nics, func(nic azureInterface) bool {
		return slices.ContainsFunc(nic.IPv4.IPAddress, func(a azureAddress) bool { return a.PrivateIPAddress == address })
	})
	if at > 0 {
		nics[0], nics[at] = nics[at], nics[0]
	}
	return nics
}

// readPublicAddresses learns the Standard-SKU public addresses, which Azure lists with the load balancer's. A failure keeps the last answer.
func (a *azureMetadata) readPublicAddresses(ctx context.Context) error {
	var reply struct {
		LoadBalancer struct {
			PublicIPAddresses []struct{ FrontendIPAddress, PrivateIPAddress string }
		}
	}
	body, status, err := a.fetch(ctx, "loadbalancer"+azureAPI, nil, metadataTimeout)
	switch {
	case err == nil:
		err = json.Unmarshal(body, &reply)
	// The two 404s that mean "try later" say that the API is not available. The others mean that there is no address.
	case status == http.StatusNotFound && !bytes.Contains(body, []byte("available")):
		err = nil
	}
	if err != nil {
		return err
	}
	public := map[string]string{}
	for _, address := range slices.Backward(reply.LoadBalancer.PublicIPAddresses) {
		public[address.PrivateIPAddress] = address.FrontendIPAddress
	}
	a.public.Store(&public)
	return nil
}
