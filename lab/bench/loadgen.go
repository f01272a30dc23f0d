package bench

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"mesh.internal/onboarding/lab"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
)

const (
	// filesPerHost are a replica's sockets for a link and for both ends of two tunnels.
	filesPerHost = 5
	// fleetPatience is for one step of a fleet, which on a small machine takes minutes.
	fleetPatience = 15 * time.Minute
)

// loadgen is simulated hosts of one group. Each replica of the plane has its own, in a process of their own.
type loadgen struct {
	*lab.Mesh
	ctx      context.Context
	plane    *lab.Plane
	controls []string
	joined   int
}

// replicasFor is the fewest that can hold some hosts within this machine's limit of open files.
func replicasFor(m *lab.Mesh, hosts int) int {
	var limit unix.Rlimit
	m.Check(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	return 1 + int(uint64(hosts*filesPerHost)/(limit.Max/10*9))
}

func (b *bench) newLoadgen(m *lab.Mesh, hosts int) *loadgen {
	m.AddHTTPGroup("loadgen")
	loopback := func() string { return fmt.Sprint("127.0.0.1:", m.Port()) }
	options := lab.PlaneOptions{Replicas: max(b.Replicas, replicasFor(m, hosts)), Flags: []string{"--profiling"}}
	for range options.Replicas {
		options.Upstreams = append(options.Upstreams, loopback())
	}
	c := &loadgen{Mesh: m, ctx: b.t.Context(), plane: m.StartPlane(options)}
	program, err := programs.Build(c.ctx, "lab/cmd/loadgen", false)
	m.Check(err)
	token := c.plane.Token("loadgen", "--uses", fmt.Sprint(hosts), "--ttl=24h")
	for i, replica := range c.plane.Replicas {
		_, port, _ := net.SplitHostPort(replica.Address)
		control := loopback()
		c.controls = append(c.controls, "http://"+control)
		_, err = m.Processes.Start(c.ctx, process.Spec{
			Name: fmt.Sprint("loadgen-", i), Ready: process.Answers(http.DefaultClient, c.controls[i]+"/serving"),
			Command: []string{
				program, "-control", control, "-token", token, "-replica-port", port,
				"-sink", options.Upstreams[i], "-istiod", m.Istiod.Address, "-of", fmt.Sprint(options.Replicas),
			},
		})
		m.Check(err)
		b.t.Logf("the profiles of %s are under %s/debug/pprof/", replica.Name, replica.Health)
	}
	return c
}

// order has the first generator do something, and waits until it has.
func (c *loadgen) order(verb string, n int) {
	_, err := process.Fetch(c.ctx, http.DefaultClient, http.MethodPost, fmt.Sprintf("%s/%s/%d", c.controls[0], verb, n))
	c.Check(err)
}

// join spreads more hosts over the replicas, and waits until all serve.
func (c *loadgen) join(hosts int) {
	for i, control := range c.controls {
		share := (hosts + len(c.controls) - 1 - i) / len(c.controls)
		_, err := process.Fetch(c.ctx, http.DefaultClient, http.MethodPost, fmt.Sprintf("%s/join/%d/%d", control, c.joined+1, share))
		c.Check(err)
		c.joined += share
	}
	c.await("serving", c.joined)
}

// count returns how many hosts are "connected" or "serving", or how many "tunnels" are open.
func (c *loadgen) count(what string) (total int) {
	for _, control := range c.controls {
		text, err := process.Fetch(c.ctx, http.DefaultClient, http.MethodGet, control+"/"+what)
		c.Check(err)
		n, err := strconv.Atoi(string(text))
		c.Check(err)
		total += n
	}
	return total
}

func (c *loadgen) await(what string, want int) {
	for deadline := time.Now().Add(fleetPatience); c.count(what) != want; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Check(fmt.Errorf("gave up waiting for the count of %q to be %d: it is %d", what, want, c.count(what)))
		}
	}
}

// planeKiB is the resident memory of all the replicas.
func (c *loadgen) planeKiB() (total float64) {
	for _, replica := range c.plane.Replicas {
		total += procField(c.Mesh, replica.PID(), "VmRSS")
	}
	return total
}

// planeCPU is what all the replicas have used.
func (c *loadgen) planeCPU() (total time.Duration) {
	for _, replica := range c.plane.Replicas {
		total += cpuTime(c.Mesh, replica.PID())
	}
	return total
}
