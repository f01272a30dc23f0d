package cloudmock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	"golang.org/x/time/rate"
)

// Task describes an ECS task. RunTask fills in what is left empty.
type Task struct {
	Account, Region, Zone, Cluster, ID string
	PrivateIP, IPv6                    string
	// Role is that of the task definition, and RoleOverride one that RunTask was given.
	Role, RoleOverride string
	NoRole             bool
	// OnEC2 is false for Fargate.
	OnEC2 bool
	// NetworkMode is awsvpc if empty.
	NetworkMode string
	// OldARN leaves the cluster out of the task's ARN, and gives it a UUID as its id.
	OldARN bool
	// Stopping is the desired status STOPPED.
	Stopping bool
	// The API is eventually consistent. It has not heard of a task that is Missing, nor of the address of one that is Provisioning.
	Missing, Provisioning bool
	// NoAddress keeps the address out of the metadata, for a test that does not know it yet.
	NoAddress bool
}

func (t Task) arn(resource string) string {
	return fmt.Sprintf("arn:%s:ecs:%s:%s:%s", partitionOf(t.Region).name, t.Region, t.Account, resource)
}

// ARN is the task's.
func (t Task) ARN() string {
	if t.OldARN {
		return t.arn("task/" + t.ID)
	}
	return t.arn("task/" + t.Cluster + "/" + t.ID)
}

// roleARN has a path, which STS leaves out.
func (t Task) roleARN(name string) string {
	return fmt.Sprintf("arn:%s:iam::%s:role/services/%s", partitionOf(t.Region).name, t.Account, name)
}

func (t Task) desiredStatus() string {
	if t.Stopping {
		return "STOPPED"
	}
	return "RUNNING"
}

// RunningTask is a task in its cluster. As an http.Handler it is the task's metadata service.
type RunningTask struct {
	clouds                         *Clouds
	containerPath, credentialsPath string
	// limit is the ECS agent's default for ECS_TASK_METADATA_RPS_LIMIT.
	limit *rate.Limiter

	mu     sync.Mutex
	task   Task
	fault  Fault
	server *httptest.Server
	pipes  []net.Conn
}

// RunTask adds a task to its cluster, which it makes if need be.
func (c *Clouds) RunTask(task Task) *RunningTask {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.tasks) + 1
	id := fmt.Sprintf("9c1e5a7d3b2f4e60a8d1%012x", n)
	if task.OldARN {
		id = fmt.Sprintf("9c1e5a7d-3b2f-4e60-a8d1-%012x", n)
	}
	task.Account, task.Region, task.Cluster = cmp.Or(task.Account, Account), cmp.Or(task.Region, "us-east-1"), cmp.Or(task.Cluster, "batch")
	task.Zone, task.ID, task.Role = cmp.Or(task.Zone, task.Region+"a"), cmp.Or(task.ID, id), cmp.Or(task.Role, "ledger-task")
	task.PrivateIP, task.NetworkMode = cmp.Or(task.PrivateIP, fmt.Sprintf("127.78.%d.%d", n/250, n%250+1)), cmp.Or(task.NetworkMode, "awsvpc")
	running := &RunningTask{
		clouds: c, task: task, containerPath: "/v4/" + task.ID + "-2470140894", credentialsPath: "/v2/credentials/" + rand.Text(), limit: rate.NewLimiter(40, 60),
	}
	c.tasks = append(c.tasks, running)
	return running
}

// findTask returns the newest task that matches.
func (c *Clouds) findTask(matches func(Task) bool) (Task, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, running := range slices.Backward(c.tasks) {
		if task := running.Task(); matches(task) {
			return task, true
		}
	}
	return Task{}, false
}

// Task returns the task as it is now.
func (r *RunningTask) Task() Task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.task
}

// Update changes the task.
func (r *RunningTask) Update(change func(*Task)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.task)
}

// Inject puts a fault in front of the metadata service. Nil removes it.
func (r *RunningTask) Inject(fault Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

// Environment returns the variables that ECS gives the task's containers, for a metadata service at a URL.
func (r *RunningTask) Environment(url string) map[string]string {
	variables := map[string]string{"ECS_CONTAINER_METADATA_URI_V4": url + r.containerPath}
	if !r.Task().NoRole {
		variables["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"] = r.credentialsPath
	}
	return variables
}

// URL serves the metadata on loopback, from the first call on.
func (r *RunningTask) URL() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server == nil {
		r.server = httptest.NewServer(r)
	}
	return r.server.URL
}

// Dial is Instance.Dial for a task.
func (r *RunningTask) Dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	r.mu.Lock()
	r.pipes = append(r.pipes, server)
	r.mu.Unlock()
	_ = (&http.Server{Handler: r}).Serve(&oneConnection{conn: server})
	return client, nil
}

// Close ends the metadata service's connections.
func (r *RunningTask) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.server != nil {
		// The test server's own Close waits for requests, which wait for the lock.
		_ = r.server.Config.Close()
	}
	for _, pipe := range r.pipes {
		_ = pipe.Close()
	}
	r.pipes = nil
}

func (r *RunningTask) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	task, fault := r.task, r.fault
	r.mu.Unlock()
	switch path := request.URL.Path; {
	case fault != nil && fault(w, request):
	case !r.limit.Allow():
		http.Error(w, "You have reached maximum request limit.", http.StatusTooManyRequests)
	case path == r.containerPath+"/task":
		writeJSON(w, http.StatusOK, task.metadata())
	case path == r.credentialsPath && !task.NoRole:
		role := cmp.Or(task.RoleOverride, task.Role)
		p := r.clouds.grant(partitionOf(task.Region).name, task.Account, "assumed-role/"+role+"/"+task.ID, true)
		writeJSON(w, http.StatusOK, object{"RoleArn": task.roleARN(role), "AccessKeyId": p.key, "SecretAccessKey": p.secret, "Token": p.token, "Expiration": p.expires})
	default:
		http.NotFound(w, request)
	}
}

// metadata is version 4 of the task's. The application waits for the agent, and so has no network yet.
func (t Task) metadata() object {
	network := object{"NetworkMode": t.NetworkMode, "AttachmentIndex": 0}
	if !t.NoAddress {
		network["IPv4Addresses"] = []string{t.PrivateIP}
	}
	if t.IPv6 != "" {
		network["IPv6Addresses"] = []string{t.IPv6}
	}
	containers := []object{
		{"Name": "app", "Type": "NORMAL", "DesiredStatus": t.desiredStatus(), "KnownStatus": "PULLED"},
		// A container's own desired status changes only when its turn to stop has come.
		{"Name": "onboarding-agent", "Type": "NORMAL", "DesiredStatus": "RUNNING", "KnownStatus": "RUNNING", "Networks": []object{network}},
	}
	cluster, launchType := t.arn("cluster/"+t.Cluster), "FARGATE"
	if t.OnEC2 {
		cluster, launchType = t.Cluster, "EC2"
		containers = append(containers, object{
			"Name": "~internal~ecs~pause", "Type": "CNI_PAUSE", "DesiredStatus": "RESOURCES_PROVISIONED", "KnownStatus": "RESOURCES_PROVISIONED", "Networks": []object{network},
		})
	}
	return object{
		"Cluster": cluster, "TaskARN": t.ARN(), "Family": t.Role, "Revision": "7", "DesiredStatus": t.desiredStatus(), "KnownStatus": "NONE",
		"Limits": object{"CPU": 0.25, "Memory": 512}, "AvailabilityZone": t.Zone, "LaunchType": launchType, "Containers": containers,
	}
}
