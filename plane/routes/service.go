// Package routes works out to which ports of a host the mesh sends requests, by
// the rules that istiod has for a WorkloadEntry.
package routes

import (
	"cmp"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kind is the kind of object that makes a route.
type Kind string

// The values of Kind.
const (
	KindService      Kind = "Service"
	KindServiceEntry Kind = "ServiceEntry"
)

// service is all that routing takes from a Service or a ServiceEntry.
type service struct {
	kind            Kind
	namespace, name string
	selector        map[string]string
	ports           []port
	// headless sends nothing to an entry, and only resolvesDNS sends anything to one whose address is a name.
	headless, resolvesDNS bool
}

type port struct {
	// name is the port of the entry that wins, if the entry has it.
	name string
	// fallback is used otherwise. It is 0 for a targetPort that is a name.
	fallback uint32
	// stated is false for a ServiceEntry that leaves its target to the entry.
	stated bool
}

// serviceOf returns nil for an object that can send nothing to an entry.
func serviceOf(object client.Object) *service {
	switch object := object.(type) {
	case *corev1.Service:
		return fromService(object)
	case *networkingv1.ServiceEntry:
		return fromServiceEntry(object)
	default:
		return nil
	}
}

func fromService(object *corev1.Service) *service {
	spec := &object.Spec
	if len(spec.Selector) == 0 || spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	s := &service{kind: KindService, namespace: object.Namespace, name: object.Name, selector: spec.Selector}
	// istiod gives entries only to a Service that it balances.
	s.headless = spec.ClusterIP == corev1.ClusterIPNone
	if s.headless {
		return s
	}
	for _, each := range spec.Ports {
		if isUDP(each) {
			continue
		}
		// istiod takes the target of the first port with this number, whatever its protocol.
		first := spec.Ports[slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == each.Port })]
		if name := first.TargetPort.StrVal; name != "" {
			s.ports = append(s.ports, port{name: name, stated: true})
			continue
		}
		number := uint32(cmp.Or(first.TargetPort.IntVal, first.Port)) //nolint:gosec // The API server bounds a port.
		s.ports = append(s.ports, port{name: first.Name, fallback: number, stated: true})
	}
	return s
}

// isUDP follows Istio, which also believes a port's appProtocol, or else its name.
func isUDP(p corev1.ServicePort) bool {
	name := p.Name
	if p.AppProtocol != nil {
		name = *p.AppProtocol
	}
	prefix, _, _ := strings.Cut(name, "-")
	return p.Protocol == corev1.ProtocolUDP || strings.EqualFold(prefix, "udp")
}

func fromServiceEntry(object *networkingv1.ServiceEntry) *service {
	// Unlike a Service's, a selector with no labels selects every entry.
	selector := object.Spec.GetWorkloadSelector()
	if selector == nil {
		return nil
	}
	s := &service{kind: KindServiceEntry, namespace: object.Namespace, name: object.Name, selector: selector.GetLabels()}
	s.resolvesDNS = object.Spec.GetResolution() == networking.ServiceEntry_DNS || object.Spec.GetResolution() == networking.ServiceEntry_DNS_ROUND_ROBIN
	for _, each := range object.Spec.GetPorts() {
		if !strings.EqualFold(each.GetProtocol(), "udp") {
			s.ports = append(s.ports, port{name: each.GetName(), fallback: cmp.Or(each.GetTargetPort(), each.GetNumber()), stated: each.GetTargetPort() > 0})
		}
	}
	return s
}

// Trim returns what is worth caching of a ServiceEntry. Most describe the world
// outside the mesh, some with thousands of hosts or endpoints.
func Trim(object *networkingv1.ServiceEntry) *networkingv1.ServiceEntry {
	trimmed := new(networkingv1.ServiceEntry)
	trimmed.Namespace, trimmed.Name, trimmed.UID, trimmed.ResourceVersion = object.Namespace, object.Name, object.UID, object.ResourceVersion
	if selector := object.Spec.GetWorkloadSelector(); selector != nil {
		trimmed.Spec.WorkloadSelector, trimmed.Spec.Ports, trimmed.Spec.Resolution = selector, object.Spec.GetPorts(), object.Spec.GetResolution()
	}
	return trimmed
}
