package attest

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

// ecsAPI holds functions for the reason that awsAPI does.
type ecsAPI struct {
	describeTasks          func(context.Context, *ecs.DescribeTasksInput, ...func(*ecs.Options)) (*ecs.DescribeTasksOutput, error)
	describeTaskDefinition func(context.Context, *ecs.DescribeTaskDefinitionInput, ...func(*ecs.Options)) (*ecs.DescribeTaskDefinitionOutput, error)
}

func newECSAPI(config aws.Config) ecsAPI {
	client := ecs.NewFromConfig(config)
	return ecsAPI{client.DescribeTasks, client.DescribeTaskDefinition}
}

type ecsDefinitionKey struct {
	scope awsScope
	arn   string
}

func (e *ecsAttestor) lookUp(ctx context.Context, host Attested) (_ Attested, err error) {
	id, claim := host.Identity.AWS.DeepCopy(), host.Identity.Task()
	defer func() {
		if err != nil {
			err = orUnavailable(err, "if this lasts, check that the plane may call ecs:DescribeTasks and ecs:DescribeTaskDefinition in account "+id.Account,
				"cannot look up ECS task "+claim.TaskID)
		}
	}()
	scope := awsScope{awsAccountKey{id.Partition, id.Account}, id.Region}
	api, err := e.aws.apis.get(ctx, scope, func(ctx context.Context) (awsAPI, error) { return e.aws.connect(ctx, scope) })
	if err != nil {
		return Attested{}, err
	}
	q := e.api.of(id.Account + "/" + id.Region)
	if err := q.enter(ctx); err != nil {
		return Attested{}, err
	}
	defer q.leave()
	task, err := describeTask(ctx, q, api.ecs, id)
	if err != nil {
		return Attested{}, err
	}
	role, err := e.roleOf(ctx, q, api.ecs, scope, task)
	if err != nil {
		return Attested{}, err
	}
	if !namesRole(role, id) {
		return Attested{}, notTheTask("ECS says that task %s does not have role %s, which signed the proof", claim.TaskID, claim.IAMRole.Name)
	}
	facts := &onboarding.CloudFacts{LookedUp: true}
	addTaskAddresses(facts, task)
	if len(facts.Addresses) == 0 || aws.ToString(task.AvailabilityZone) == "" {
		return Attested{}, notYet("check that its networkMode is awsvpc", "ECS lists no address or zone for task %s", claim.TaskID)
	}
	id.Zone = aws.ToString(task.AvailabilityZone)
	facts.Locality = id.Region + "/" + id.Zone
	return Attested{Identity: registration.Identity{AWS: id}, Cloud: facts}, nil
}

// notYet is for a reply that may only lag behind a new task.
func notYet(fix, format string, args ...any) error {
	return onboardingv1.Refuse(onboardingv1.Refusal_REASON_UNAVAILABLE,
		"ECS can lag behind a new task, and the agent keeps retrying; if this lasts, "+fix, format, args...)
}

func describeTask(ctx context.Context, q *quota, api ecsAPI, id *registration.AWSIdentity) (*ecstypes.Task, error) {
	const fix = "check that the task is in that cluster, and that the plane's credentials are for its account"
	cluster, taskID := id.ECS.Cluster, id.ECS.TaskID
	reply, err := paced(ctx, q, func() (*ecs.DescribeTasksOutput, error) {
		return api.describeTasks(ctx, &ecs.DescribeTasksInput{Cluster: &cluster, Tasks: []string{taskID}})
	})
	_, noCluster := errors.AsType[*ecstypes.ClusterNotFoundException](err)
	switch {
	case noCluster:
		return nil, notYet(fix, "ECS lists no cluster %s in %s", cluster, id.Region)
	case err != nil:
		return nil, err
	case len(reply.Failures) > 0 && aws.ToString(reply.Failures[0].Reason) == "MISSING":
		// ECS says this of a task that is too new, and of one that stopped an hour ago.
		return nil, ended{notYet(fix, "ECS says that task %s is MISSING in cluster %s", taskID, cluster)}
	case len(reply.Failures) > 0:
		return nil, notYet(fix, "ECS says that task %s is %.60s in cluster %s", taskID, aws.ToString(reply.Failures[0].Reason), cluster)
	case len(reply.Tasks) != 1:
		return nil, errors.New("the ECS API's reply does not list exactly one task")
	}
	task, prefix := &reply.Tasks[0], fmt.Sprintf("arn:%s:ecs:%s:%s:", id.Partition, id.Region, id.Account)
	switch arn := aws.ToString(task.TaskArn); {
	case aws.ToString(task.ClusterArn) != prefix+"cluster/"+cluster, arn != prefix+"task/"+cluster+"/"+taskID && arn != prefix+"task/"+taskID:
		return nil, fmt.Errorf("the ECS API describes %s of %s", arn, aws.ToString(task.ClusterArn))
	// The last status is no test: it is PENDING for as long as the application waits for the agent.
	case aws.ToString(task.DesiredStatus) == "STOPPED":
		return nil, ended{onboardingv1.Refuse(onboardingv1.Refusal_REASON_PROOF_EXPIRED,
			"run a new task", "ECS is stopping task %s, or has stopped it", taskID)}
	}
	return task, nil
}

// roleOf returns a role's name or ARN. A task's description has one only if it overrides its definition's.
func (e *ecsAttestor) roleOf(ctx context.Context, q *quota, api ecsAPI, scope awsScope, task *ecstypes.Task) (string, error) {
	if task.Overrides != nil && aws.ToString(task.Overrides.TaskRoleArn) != "" {
		return *task.Overrides.TaskRoleArn, nil
	}
	return e.roles.get(ctx, ecsDefinitionKey{scope, aws.ToString(task.TaskDefinitionArn)}, func(ctx context.Context) (string, error) {
		reply, err := paced(ctx, q, func() (*ecs.DescribeTaskDefinitionOutput, error) {
			return api.describeTaskDefinition(ctx, &ecs.DescribeTaskDefinitionInput{TaskDefinition: task.TaskDefinitionArn})
		})
		if err != nil {
			return "", err
		}
		if reply.TaskDefinition == nil {
			return "", errors.New("the ECS API's reply has no task definition")
		}
		return aws.ToString(reply.TaskDefinition.TaskRoleArn), nil
	})
}

// namesRole reports whether a name, or an ARN with any path, is that of a task's role. IAM ignores case.
func namesRole(role string, id *registration.AWSIdentity) bool {
	if strings.HasPrefix(role, "arn:"+id.Partition+":iam::"+id.Account+":role/") {
		role = path.Base(role)
	}
	return strings.EqualFold(role, id.ECS.IAMRole.Name)
}

// addTaskAddresses reads both places in which the API gives the addresses of the task's one interface.
func addTaskAddresses(facts *onboarding.CloudFacts, task *ecstypes.Task) {
	var all []string
	for _, attachment := range task.Attachments {
		for _, detail := range attachment.Details {
			if name := aws.ToString(detail.Name); name == "privateIPv4Address" || name == "ipv6Address" {
				all = append(all, aws.ToString(detail.Value))
			}
		}
	}
	for _, container := range task.Containers {
		for _, nic := range container.NetworkInterfaces {
			all = append(all, aws.ToString(nic.PrivateIpv4Address), aws.ToString(nic.Ipv6Address))
		}
	}
	addOtherAddresses(facts, all)
}
