package routes

import (
	"math"
	"slices"
)

// Routes are the ways in which the mesh reaches one host.
type Routes []route

// route is one port of a Service or a ServiceEntry that selects the host.
type route struct {
	kind    Kind
	service string
	port
	// target is the host's port. It is 0 if the group lacks the port that a targetPort names.
	target uint32
	// With either of these the object selects the host, and istiod sends it nothing.
	headless, needsAddress bool
}

// Ports returns the host's ports to which requests are sent, in ascending order.
func (r Routes) Ports() []uint32 {
	var ports []uint32
	for _, each := range r {
		if each.target > 0 && each.target <= math.MaxUint16 {
			ports = append(ports, each.target)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func (r Routes) byService(target uint32) bool {
	return slices.ContainsFunc(r, func(each route) bool { return each.kind == KindService && each.target == target })
}
