package cloudmock

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Provider is a cloud.
type Provider string

// The clouds, by their names in the agent's configuration.
const (
	AWS   Provider = "aws"
	GCP   Provider = "gcp"
	Azure Provider = "azure"
)

// VM describes a virtual machine. Launch fills in what is left empty.
type VM struct {
	Provider Provider
	// Account is an account, a project id or a subscription.
	Account, Region, Zone string
	ID, Name              string
	PrivateIP, PublicIP   string
	// OtherIP and OtherPublicIP are those of a second network interface, which Azure's metadata lists first.
	OtherIP, OtherPublicIP string
	// Disk is the id of the boot disk.
	Disk    string
	Stopped bool
	// A deleted VM is unknown to its cloud's API.
	Deleted bool
	// Tags are AWS's tags or Google's labels.
	Tags map[string]string
	// SecurityGroups are AWS's or Azure's by name, or Google's network tags.
	SecurityGroups []string

	// For AWS. SpotAction and LifecycleState are notices.
	Image, Role                string
	SpotAction, LifecycleState string
	// SpotTime is when the spot action is due, if not in two minutes.
	SpotTime time.Time
	// EC2 goes on listing an instance profile that IAM has deleted. RecreatedRole is the role of a new profile with the same name.
	ProfileDeleted bool
	RecreatedRole  string

	// For Google Cloud.
	// Email is the service account's, if not the usual one.
	Email, ExternalIPv6 string
	NoServiceAccount    bool
	Preempted           bool
	Maintenance         string

	// For Azure. In a scale set, Name is the VM's index.
	ResourceGroup, ScaleSet string
	Events                  []Event
}

// Event is one of Azure's scheduled events.
type Event struct {
	Type      string
	Resources []string
	// ByUser is set for a restart or a redeployment that somebody asked for.
	ByUser bool
	// NotBefore is zero once the event has started.
	NotBefore time.Time
}

// Instance is a running VM. As an http.Handler it is the VM's metadata service.
type Instance struct {
	clouds *Clouds

	mu       sync.Mutex
	vm       VM
	changed  chan struct{}
	fault    Fault
	requests map[string]int
	sessions map[string]time.Time
	recent   []time.Time
	server   *http.Server
	url      string
	pipes    []net.Conn
}

// Launch adds a VM to its cloud.
func (c *Clouds) Launch(vm VM) *Instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.instances) + 1
	var usual VM
	switch vm.Provider {
	case AWS:
		usual = VM{Account: Account, Region: "us-east-1", Zone: cmp.Or(vm.Region, "us-east-1") + "a", ID: fmt.Sprintf("i-0f00ba4c%09x", n), Disk: fmt.Sprintf("vol-%017x", n)}
	case GCP:
		// An id above 2^53 shows whether anything reads it as a float.
		usual = VM{Account: Project, Region: "us-central1", Zone: cmp.Or(vm.Region, "us-central1") + "-a", ID: fmt.Sprintf("9007199254740%06d", n), Disk: fmt.Sprint(7000 + n)}
	case Azure:
		usual = VM{Account: Subscription, Region: "eastus", Zone: "1", ID: fmt.Sprintf("02aab8a4-74ef-476e-8182-%012x", n), Disk: fmt.Sprintf("d15c0000-0000-0000-0000-%012x", n)}
	}
	vm.Account, vm.Region, vm.Zone = cmp.Or(vm.Account, usual.Account), cmp.Or(vm.Region, usual.Region), cmp.Or(vm.Zone, usual.Zone)
	vm.ID, vm.Name, vm.Disk = cmp.Or(vm.ID, usual.ID), cmp.Or(vm.Name, fmt.Sprintf("vm-%d", n)), cmp.Or(vm.Disk, usual.Disk)
	vm.PrivateIP = cmp.Or(vm.PrivateIP, fmt.Sprintf("127.77.%d.%d", n/250, n%250+1))
	vm.Image, vm.ResourceGroup = cmp.Or(vm.Image, "ami-0abcdef1234567890"), cmp.Or(vm.ResourceGroup, "Ledger-RG")
	instance := &Instance{clouds: c, vm: vm, changed: make(chan struct{}), requests: map[string]int{}, sessions: map[string]time.Time{}}
	c.instances = append(c.instances, instance)
	return instance
}

// find returns the newest VM of a cloud that matches.
func (c *Clouds) find(provider Provider, matches func(VM) bool) (VM, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, instance := range slices.Backward(c.instances) {
		if vm := instance.VM(); vm.Provider == provider && !vm.Deleted && matches(vm) {
			return vm, true
		}
	}
	return VM{}, false
}

// VM returns the instance as it is now.
func (i *Instance) VM() VM {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.vm
}

// Update changes the instance. Replace its maps and slices; do not edit them.
func (i *Instance) Update(change func(*VM)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change(&i.vm)
	close(i.changed)
	i.changed = make(chan struct{})
}

// Inject puts a fault in front of the metadata service. Nil removes it.
func (i *Instance) Inject(fault Fault) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.fault = fault
}

// Requests counts the metadata requests for a path, or with "" for any.
func (i *Instance) Requests(path string) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.requests[path]
}

// URL serves the metadata on loopback, from the first call on.
func (i *Instance) URL() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.server == nil {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		i.server, i.url = &http.Server{Handler: i}, "http://"+listener.Addr().String()
		go func(server *http.Server) { _ = server.Serve(listener) }(i.server)
	}
	return i.url
}

// Close ends the metadata service's connections.
func (i *Instance) Close() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.server != nil {
		_ = i.server.Close()
	}
	for _, pipe := range i.pipes {
		_ = pipe.Close()
	}
	i.pipes = nil
}

func (i *Instance) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	i.requests[r.URL.Path]++
	i.requests[""]++
	vm, fault := i.vm, i.fault
	i.mu.Unlock()
	switch {
	case fault != nil && fault(w, r):
	case r.Header.Get("X-Forwarded-For") != "":
		http.Error(w, "a proxy may not ask", http.StatusForbidden)
	case vm.Provider == AWS:
		i.serveAWS(w, r, vm)
	case vm.Provider == GCP:
		i.serveGCP(w, r)
	default:
		i.serveAzure(w, r, vm)
	}
}
