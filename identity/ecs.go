package identity

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"mesh.internal/onboarding/api/callerid"
	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// ECS gives every container the first variable, and the second if its task has a role.
const (
	ecsMetadataVariable    = "ECS_CONTAINER_METADATA_URI_V4"
	ecsCredentialsVariable = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI" //nolint:gosec // A name.
)

// A task's ARN names its cluster only in the newer of two forms.
var ecsTaskARN = regexp.MustCompile(`^arn:[a-z-]+:ecs:([^:]+):([0-9]{12}):task/(?:[^/]+/)?([^/]+)$`)

// ecsMetadata is the task metadata service, which also serves the credentials of the task's role.
type ecsMetadata struct {
	transport                 *metadataTransport
	taskPath, credentialsPath string
}

// ecsTask is what the service says of the task.
type ecsTask struct {
	// Cluster is a name on EC2, and an ARN on Fargate.
	Cluster, TaskARN, AvailabilityZone, DesiredStatus string
	Containers                                        []struct {
		Networks []struct {
			NetworkMode                  string
			IPv4Addresses, IPv6Addresses []string
		}
	}

	region      callerid.Region
	account, id string
}

func newECS(config Config) (*ecsMetadata, error) {
	text := config.Getenv(ecsMetadataVariable)
	container, err := url.Parse(text)
	if err != nil || container.Scheme != "http" || container.Host == "" {
		return nil, fmt.Errorf("$%s is %.80q, which is not the URL that ECS sets; remove it from the container's environment", ecsMetadataVariable, text)
	}
	transport, err := newMetadataTransport(config, "http://"+container.Host)
	if err != nil {
		return nil, err
	}
	return &ecsMetadata{transport, path.Join("/", container.Path, "task"), config.Getenv(ecsCredentialsVariable)}, nil
}

// readECS keeps the path out of its errors, since that of the credentials is all that guards them.
func readECS[T ecsTask | ecsCredentials](ctx context.Context, transport *metadataTransport, item, path string) (reply T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, transport.endpoint.JoinPath(path).String(), nil)
	var response *http.Response
	if err == nil {
		response, err = transport.client(metadataTimeout).Do(request)
	}
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err
	}
	if err != nil {
		return reply, transport.failure("ECS", item, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, transport.failure("ECS", item, fmt.Errorf("it answered %s", response.Status))
	}
	if json.NewDecoder(response.Body).Decode(&reply) != nil {
		return reply, transport.failure("ECS", item, errors.New("the reply is not the JSON that ECS gives"))
	}
	return reply, nil
}

func (e *ecsMetadata) task(ctx context.Context) (ecsTask, error) {
	const item = "the task"
	task, err := readECS[ecsTask](ctx, e.transport, item, e.taskPath)
	if err != nil {
		return task, err
	}
	parts := ecsTaskARN.FindStringSubmatch(task.TaskARN)
	if parts == nil || task.Cluster == "" {
		return task, e.transport.failure("ECS", item, fmt.Errorf("%.150q in cluster %.150q is not a task", task.TaskARN, task.Cluster))
	}
	task.account, task.id = parts[2], parts[3]
	if task.region, err = callerid.ParseRegion(parts[1]); err != nil {
		return task, e.transport.failure("ECS", item, err)
	}
	return task, nil
}

type ecsCredentials struct{ AccessKeyID, SecretAccessKey, Token string }

func (e *ecsMetadata) credentials(ctx context.Context) (aws.Credentials, error) {
	const item = "the task role's credentials"
	if e.credentialsPath == "" {
		return aws.Credentials{}, errors.New("this ECS task has no IAM role to vouch for it; set taskRoleArn in its task definition, to a role that needs no permission")
	}
	reply, err := readECS[ecsCredentials](ctx, e.transport, item, e.credentialsPath)
	if err == nil && (reply.AccessKeyID == "" || reply.SecretAccessKey == "" || reply.Token == "") {
		err = e.transport.failure("ECS", item, errors.New("the reply holds no credentials"))
	}
	return aws.Credentials{AccessKeyID: reply.AccessKeyID, SecretAccessKey: reply.SecretAccessKey, SessionToken: reply.Token}, err
}

func (e *ecsMetadata) evidence(ctx context.Context, _ string, digest onboardingv1.Digest) (*onboardingv1.Evidence, error) {
	task, err := e.task(ctx)
	if err != nil {
		return nil, err
	}
	credentials, err := e.credentials(ctx)
	if err != nil {
		return nil, err
	}
	caller, err := signCallerRequest(ctx, task.region, credentials, digest)
	if err != nil {
		return nil, err
	}
	return &onboardingv1.Evidence{Kind: &onboardingv1.Evidence_Ecs{Ecs: &onboardingv1.ECSEvidence{
		Region: task.region.Name, Account: task.account, Cluster: path.Base(task.Cluster), TaskId: task.id, Caller: caller,
	}}}, nil
}

func (e *ecsMetadata) describe(ctx context.Context) (Host, error) {
	task, err := e.task(ctx)
	if err != nil {
		return Host{}, err
	}
	host := Host{InstanceID: task.id, Locality: strings.TrimSuffix(task.region.Name+"/"+task.AvailabilityZone, "/")}
	// The containers share one interface, which those that have not started do not list.
	for _, container := range task.Containers {
		for _, network := range container.Networks {
			if network.NetworkMode != "awsvpc" {
				return Host{}, fmt.Errorf("this ECS task's network mode is %.20q, in which it has no address of its own; set networkMode to awsvpc in its task definition",
					network.NetworkMode)
			}
			for _, text := range slices.Concat(network.IPv4Addresses, network.IPv6Addresses) {
				err = cmp.Or(err, host.addAddress(text, onboardingv1.Address_TYPE_VPC))
			}
			if err != nil {
				return Host{}, e.transport.failure("ECS", "the task's address", err)
			}
			if len(host.Addresses) > 0 {
				return host, nil
			}
		}
	}
	return Host{}, e.transport.failure("ECS", "the task's address", errors.New("it lists none; check that networkMode is awsvpc in the task definition"))
}

// notice comes when ECS begins to stop the task's containers. The agent's own signal can be much later.
func (e *ecsMetadata) notice(ctx context.Context, _ bool) (string, error) {
	task, err := e.task(ctx)
	if task.DesiredStatus == "STOPPED" {
		return "ECS is stopping this task", nil
	}
	return "", err
}

// idle adds nothing to the least pause, since the application is being stopped by the time of the notice.
func (*ecsMetadata) idle(context.Context) {}
