package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	envoytls "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secrets "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

const (
	clusterType  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	listenerType = "type.googleapis.com/envoy.config.listener.v3.Listener"
	secretType   = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"

	// Istio's names for the workload's secrets.
	certificateSecret = "default"
	rootsSecret       = "ROOTCA"
)

// followConfig subscribes to all clusters and then to all listeners, in Envoy's order.
func (p *proxy) followConfig(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(&discovery.DeltaDiscoveryRequest{Node: p.node, TypeUrl: clusterType}); err != nil {
		return err
	}
	for answered := map[string]bool{}; ; {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		kind := response.GetTypeUrl()
		first := !answered[kind]
		answered[kind] = true
		if err := p.update(response, first); err != nil {
			return fmt.Errorf("%w: %w", errInvalid, err)
		}
		if err := stream.Send(&discovery.DeltaDiscoveryRequest{TypeUrl: kind, ResponseNonce: response.GetNonce()}); err != nil {
			return err
		}
		if first && kind == clusterType {
			if err := stream.Send(&discovery.DeltaDiscoveryRequest{TypeUrl: listenerType}); err != nil {
				return err
			}
		}
	}
}

// update applies a response. The first of its type on a stream is the whole state.
func (p *proxy) update(response *discovery.DeltaDiscoveryResponse, whole bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch response.GetTypeUrl() {
	case clusterType:
		return p.clusters.apply(response, whole, func() *cluster.Cluster { return &cluster.Cluster{} })
	case listenerType:
		if err := p.listeners.apply(response, whole, func() *listener.Listener { return &listener.Listener{} }); err != nil {
			return err
		}
		return p.bindCapturingListeners()
	}
	return nil
}

type resource interface {
	proto.Message
	ValidateAll() error
}

// subscription holds the resources of one type.
type subscription[R resource] struct {
	byName  map[string]R
	updates int
}

func (s *subscription[R]) apply(response *discovery.DeltaDiscoveryResponse, whole bool, blank func() R) error {
	if whole {
		s.byName = map[string]R{}
	}
	for _, name := range response.GetRemovedResources() {
		delete(s.byName, name)
	}
	for _, each := range response.GetResources() {
		decoded := blank()
		if err := decode(each.GetResource(), decoded); err != nil {
			return fmt.Errorf("%s: %w", each.GetName(), err)
		}
		s.byName[each.GetName()] = decoded
	}
	s.updates++
	return nil
}

func decode(packed *anypb.Any, into resource) error {
	if err := packed.UnmarshalTo(into); err != nil {
		return err
	}
	return into.ValidateAll()
}

func (p *proxy) followSecret(ctx context.Context, conn *grpc.ClientConn, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := secrets.NewSecretDiscoveryServiceClient(conn).StreamSecrets(ctx)
	if err != nil {
		return err
	}
	// Each request after the first acknowledges the last response.
	for response := (&discovery.DiscoveryResponse{}); ; {
		if err := stream.Send(&discovery.DiscoveryRequest{
			Node: p.node, TypeUrl: secretType, ResourceNames: []string{name},
			VersionInfo: response.GetVersionInfo(), ResponseNonce: response.GetNonce(),
		}); err != nil {
			return err
		}
		if response, err = stream.Recv(); err != nil {
			return err
		}
		for _, packed := range response.GetResources() {
			if err := p.keepSecret(packed); err != nil {
				return fmt.Errorf("%w: secret %s: %w", errInvalid, name, err)
			}
		}
	}
}

func (p *proxy) keepSecret(packed *anypb.Any) error {
	secret := &envoytls.Secret{}
	if err := decode(packed, secret); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if secret.GetName() == rootsSecret {
		p.roots = secret.GetValidationContext().GetTrustedCa().GetInlineBytes()
		return nil
	}
	given := secret.GetTlsCertificate()
	pair, err := tls.X509KeyPair(given.GetCertificateChain().GetInlineBytes(), given.GetPrivateKey().GetInlineBytes())
	if err != nil {
		return err
	}
	if len(pair.Leaf.URIs) != 1 {
		return errors.New("the certificate does not hold one SPIFFE id")
	}
	p.certificate = pair.Leaf
	return nil
}
