package boot

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

const (
	trafficPrefix       = "traffic.sidecar.istio.io/"
	includeInboundPorts = trafficPrefix + "includeInboundPorts"
	maxListItems        = 256
)

var interfaceName = regexp.MustCompile(`^[A-Za-z0-9_.@:-]{1,15}$`)

// capture reads Istio's traffic annotations. Unlike Istio's, "*" for the
// inbound ports means the declared and the routed ones: a VM has more on it than the workload.
func capture(annotations map[string]string, declared []uint32) (*onboardingv1.Capture, error) {
	var errs []error
	ports := func(name string) []uint32 {
		list, err := parseList(annotations, trafficPrefix+name, parsePort)
		errs = append(errs, err)
		return list
	}
	ranges := func(name string) []string {
		list, err := parseList(annotations, trafficPrefix+name, parseRange)
		errs = append(errs, err)
		return list
	}
	interfaces := func(annotation string) []string {
		list, err := parseList(annotations, annotation, parseInterface)
		errs = append(errs, err)
		return list
	}
	everything := func(name string) bool {
		value, set := annotations[trafficPrefix+name]
		return !set || strings.TrimSpace(value) == "*"
	}
	settings := &onboardingv1.Capture{
		InboundPorts:          declared,
		ExcludeInboundPorts:   ports("excludeInboundPorts"),
		OutboundRanges:        []string{"0.0.0.0/0", "::/0"},
		ExcludeOutboundRanges: ranges("excludeOutboundIPRanges"),
		OutboundPorts:         ports("includeOutboundPorts"),
		ExcludeOutboundPorts:  ports("excludeOutboundPorts"),
		ExcludeInterfaces:     interfaces(trafficPrefix + "excludeInterfaces"),
		VirtualInterfaces:     slices.Concat(interfaces("istio.io/reroute-virtual-interfaces"), interfaces(trafficPrefix+"kubevirtInterfaces")),
	}
	if !everything("includeInboundPorts") {
		settings.InboundPorts, settings.OnlyInboundPorts = ports("includeInboundPorts"), true
	}
	if !everything("includeOutboundIPRanges") {
		settings.OutboundRanges = ranges("includeOutboundIPRanges")
	}
	return settings, errors.Join(errs...)
}

func parseList[T cmp.Ordered](annotations map[string]string, name string, parse func(string) (T, error)) ([]T, error) {
	var list []T
	for item := range strings.SplitSeq(annotations[name], ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		value, err := parse(item)
		if err != nil {
			return nil, fmt.Errorf("annotation %s: %q %w", name, item, err)
		}
		list = append(list, value)
	}
	if len(list) > maxListItems {
		return nil, fmt.Errorf("annotation %s has %d items; the limit is %d", name, len(list), maxListItems)
	}
	slices.Sort(list)
	return slices.Compact(list), nil
}

func parsePort(text string) (uint32, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("is not a port from 1 to 65535; separate ports with commas")
	}
	return uint32(port), nil
}

func parseRange(text string) (string, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return "", errors.New("is not a CIDR such as 10.0.0.0/8 or 10.1.2.3/32; separate ranges with commas")
	}
	return prefix.Masked().String(), nil
}

func parseInterface(text string) (string, error) {
	if !interfaceName.MatchString(text) {
		return "", errors.New("is not the name of a network interface; separate names with commas")
	}
	return text, nil
}
