package cloudmock

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
)

// ECS is its management API.
const ECS API = "ecs"

const ecsContentType = "application/x-amz-json-1.1"

// privateEndpoint marks the context of a request that came to ServeAt.
type privateEndpoint struct{}

// ServeAt also serves STS and ECS on a listener, as a private endpoint under any name below example.com, until that is closed.
func (c *Clouds) ServeAt(listener net.Listener) {
	server := &http.Server{
		Handler: c.routes, TLSConfig: c.server.TLS.Clone(), ErrorLog: c.server.Config.ErrorLog,
		BaseContext: func(net.Listener) context.Context {
			return context.WithValue(context.Background(), privateEndpoint{}, true)
		},
	}
	go func() {
		_ = server.ServeTLS(listener, "", "")
		_ = server.Close()
	}()
}

// ecsRequest has the members of both operations. Neither has pages.
type ecsRequest struct {
	Cluster, TaskDefinition string
	Tasks                   []string
}

func (c *Clouds) serveECS(w http.ResponseWriter, r *http.Request, signed signedRequest) {
	host := "ecs." + signed.region + "." + partitionOf(signed.region).domain
	if r.Context().Value(privateEndpoint{}) != nil {
		host = r.Host
	}
	if !c.receive(ECS, host, w, r) {
		return
	}
	body, _ := io.ReadAll(r.Body)
	caller, code := c.authenticate(r, signed, body)
	var request ecsRequest
	switch operation := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonEC2ContainerServiceV20141113."); {
	case code != "":
		ecsError(w, map[string]string{
			"InvalidClientTokenId": "UnrecognizedClientException", "ExpiredToken": "ExpiredTokenException", "SignatureDoesNotMatch": "InvalidSignatureException",
		}[code])
	case r.Header.Get("Content-Type") != ecsContentType || json.Unmarshal(body, &request) != nil:
		ecsError(w, "SerializationException")
	case caller.who != "user/plane" && !strings.HasPrefix(caller.who, "assumed-role/onboarding-look-up/"):
		ecsError(w, "AccessDeniedException")
	case operation == "DescribeTasks":
		c.describeTasks(w, Task{Account: caller.account, Region: signed.region}, request)
	case operation == "DescribeTaskDefinition":
		c.describeTaskDefinition(w, Task{Account: caller.account, Region: signed.region}, request.TaskDefinition)
	default:
		ecsError(w, "AccessDeniedException")
	}
}

// describeTasks sees only the account and the region of scope.
func (c *Clouds) describeTasks(w http.ResponseWriter, scope Task, request ecsRequest) {
	cluster := strings.TrimPrefix(cmp.Or(request.Cluster, "default"), scope.arn("cluster/"))
	inCluster := func(t Task) bool {
		return t.Account == scope.Account && t.Region == scope.Region && t.Cluster == cluster
	}
	malformed := func(name string) bool { return !strings.HasPrefix(name, "arn:") && len(name) != 32 && len(name) != 36 }
	switch _, exists := c.findTask(inCluster); {
	case !c.withinQuota(ECS, "tasks/"+scope.Account+scope.Region, 20, 100):
		ecsError(w, "ThrottlingException")
		return
	case len(request.Tasks) == 0 || len(request.Tasks) > 100 || slices.ContainsFunc(request.Tasks, malformed):
		ecsError(w, "InvalidParameterException")
		return
	case !exists:
		ecsError(w, "ClusterNotFoundException")
		return
	}
	tasks, failures := []object{}, []object{}
	for _, name := range request.Tasks {
		if task, found := c.findTask(func(t Task) bool { return inCluster(t) && !t.Missing && (t.ID == name || t.ARN() == name) }); found {
			tasks = append(tasks, task.description())
		} else {
			failures = append(failures, object{"arn": scope.arn("task/" + name), "reason": "MISSING"})
		}
	}
	writeECS(w, http.StatusOK, object{"tasks": tasks, "failures": failures})
}

// definitionARN gives each role a task definition of its own.
func (t Task) definitionARN() string { return t.arn("task-definition/" + t.Role + ":7") }

// description has a role only if that is an override. A task is PENDING while its application waits for the agent.
func (t Task) description() object {
	status, details, interfaces := "PROVISIONING", []object{{"name": "subnetId", "value": "subnet-07ed9813fb2c11702"}}, []object{}
	if !t.Provisioning {
		status, details = "PENDING", append(details, object{"name": "privateIPv4Address", "value": t.PrivateIP})
		interfaces = []object{{"attachmentId": "14187ccb", "privateIpv4Address": t.PrivateIP}}
		if t.IPv6 != "" {
			interfaces[0]["ipv6Address"] = t.IPv6
		}
	}
	overrides := object{"containerOverrides": []object{{"name": "app"}}}
	if t.RoleOverride != "" {
		overrides["taskRoleArn"] = t.roleARN(t.RoleOverride)
	}
	attachments := []object{{"id": "14187ccb", "type": "ElasticNetworkInterface", "status": "ATTACHED", "details": details}}
	if t.NetworkMode != "awsvpc" {
		attachments, interfaces = []object{}, []object{}
	}
	return object{
		"taskArn": t.ARN(), "clusterArn": t.arn("cluster/" + t.Cluster), "taskDefinitionArn": t.definitionARN(), "availabilityZone": t.Zone,
		"desiredStatus": t.desiredStatus(), "lastStatus": status, "createdAt": 1.7e9, "overrides": overrides, "attachments": attachments,
		"containers": []object{{"name": "onboarding-agent", "taskArn": t.ARN(), "networkInterfaces": interfaces}},
	}
}

func (c *Clouds) describeTaskDefinition(w http.ResponseWriter, scope Task, arn string) {
	if !c.withinQuota(ECS, "definitions/"+scope.Account+scope.Region, 20, 50) {
		ecsError(w, "ThrottlingException")
		return
	}
	task, found := c.findTask(func(t Task) bool {
		return t.Account == scope.Account && t.Region == scope.Region && t.definitionARN() == arn
	})
	if !found {
		ecsError(w, "ClientException")
		return
	}
	definition := object{"taskDefinitionArn": arn, "networkMode": task.NetworkMode, "executionRoleArn": task.roleARN("ecsTaskExecutionRole")}
	if !task.NoRole {
		definition["taskRoleArn"] = task.roleARN(task.Role)
	}
	writeECS(w, http.StatusOK, object{"taskDefinition": definition})
}

func writeECS(w http.ResponseWriter, status int, value object) {
	w.Header().Set("Content-Type", ecsContentType)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, toJSON(value))
}

func ecsError(w http.ResponseWriter, code string) {
	writeECS(w, http.StatusBadRequest, object{"__type": code, "message": "refused by the mock"})
}

// ECSError is a fault that answers every request with one of ECS's errors. Even throttling has status 400.
func ECSError(code string) Fault {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		ecsError(w, code)
		return true
	}
}
