package bootfiles

import (
	"fmt"
	"net"
	"slices"
	"strings"
)

// annotations has pilot-agent pass over the interfaces that do not hold the host's
// address. It would claim a bridge's as the workload's, and choose its IP family by them.
func annotations(addresses ...string) []byte {
	interfaces, _ := net.Interfaces()
	var others []string
	for _, each := range interfaces {
		held, _ := each.Addrs()
		if len(held) > 0 && !slices.ContainsFunc(held, func(address net.Addr) bool {
			network, ok := address.(*net.IPNet)
			return ok && slices.Contains(addresses, network.IP.String())
		}) {
			others = append(others, each.Name)
		}
	}
	if len(others) == 0 {
		return nil
	}
	return fmt.Appendf(nil, "traffic.sidecar.istio.io/excludeInterfaces=%q\n", strings.Join(others, ","))
}
