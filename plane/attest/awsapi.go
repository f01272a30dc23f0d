package attest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

const (
	// clientLifetime is how often credential files are read again.
	clientLifetime = 15 * time.Minute
	roleLifetime   = 5 * time.Minute
)

// Every cache key holds the account, as names and ids mean nothing outside it.
type (
	awsScope struct {
		account awsAccountKey
		region  string
	}
	awsProfileKey struct {
		account awsAccountKey
		id      string
	}
)

type awsRole struct{ name, arn string }

// awsAPI holds functions and not clients, which lets the linker drop the many
// hundreds of operations that are never called.
type awsAPI struct {
	describeInstances  func(context.Context, *ec2.DescribeInstancesInput, ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error)
	getInstanceProfile func(context.Context, *iam.GetInstanceProfileInput, ...func(*iam.Options)) (*iam.GetInstanceProfileOutput, error)
	ecs                ecsAPI
}

func transientAWS(err error) bool {
	reply, ok := errors.AsType[*smithyhttp.ResponseError](err)
	return ok && transientStatus(reply.HTTPStatusCode()) || retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
}

func (a *awsAttestor) connect(ctx context.Context, scope awsScope) (awsAPI, error) {
	home := awsScope{scope.account, a.loginRegion(scope)}
	config, err := a.logins.get(ctx, home, func(ctx context.Context) (aws.Config, error) { return a.login(ctx, home) })
	if err != nil {
		return awsAPI{}, err
	}
	at := func(endpoint string) aws.Config { return a.aimed(config, scope.region, endpoint) }
	// The SDK knows where IAM is only while it also chooses the URL.
	global := a.aimed(config, cmp.Or(homeRegion(scope.account.partition), scope.region), a.config.Endpoints.IAM)
	return awsAPI{
		describeInstances:  ec2.NewFromConfig(at(a.config.Endpoints.EC2)).DescribeInstances,
		getInstanceProfile: iam.NewFromConfig(global).GetInstanceProfile,
		ecs:                newECSAPI(at(a.config.Endpoints.ECS)),
	}, nil
}

func (a *awsAttestor) lookUp(ctx context.Context, host Attested) (_ Attested, err error) {
	id := host.Identity.AWS.DeepCopy()
	defer func() {
		if err != nil {
			err = orUnavailable(err, "check that the plane may call ec2:DescribeInstances and iam:GetInstanceProfile in account "+id.Account,
				"cannot look up EC2 instance "+id.EC2.InstanceID)
		}
	}()
	scope := awsScope{awsAccountKey{id.Partition, id.Account}, id.Region}
	api, err := a.apis.get(ctx, scope, func(ctx context.Context) (awsAPI, error) { return a.connect(ctx, scope) })
	if err != nil {
		return Attested{}, err
	}
	instance, err := a.describe(ctx, api, id)
	if err != nil {
		return Attested{}, err
	}
	id.Zone, id.EC2.IAMRole = aws.ToString(instance.Placement.AvailabilityZone), nil
	facts := awsFacts(instance)
	facts.Locality = id.Region + "/" + id.Zone
	if profile := instance.IamInstanceProfile; profile != nil {
		role, err := a.roles.get(ctx, awsProfileKey{scope.account, aws.ToString(profile.Id)}, func(ctx context.Context) (awsRole, error) {
			return roleOf(ctx, a.iam.of(id.Partition+"/"+id.Account), api, profile)
		})
		if err != nil && !errors.Is(err, errProfileGone) {
			return Attested{}, err
		}
		facts.AWS.RoleARN = role.arn
		if role.name != "" {
			id.EC2.IAMRole = &registration.IAMRole{Name: role.name}
		}
	}
	return Attested{Identity: registration.Identity{AWS: id}, Cloud: facts}, nil
}

func (a *awsAttestor) describe(ctx context.Context, api awsAPI, id *registration.AWSIdentity) (*ec2types.Instance, error) {
	q := a.ec2.of(id.Account + "/" + id.Region)
	if err := q.enter(ctx); err != nil {
		return nil, err
	}
	defer q.leave()
	reply, err := paced(ctx, q, func() (*ec2.DescribeInstancesOutput, error) {
		return api.describeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{id.EC2.InstanceID}})
	})
	if refused, ok := errors.AsType[smithy.APIError](err); ok && refused.ErrorCode() == "InvalidInstanceID.NotFound" {
		return nil, orUnavailable(err,
			"a new instance is soon listed; if this lasts, give account "+id.Account+" a roleArn, as the plane's credentials are another account's",
			"cannot look up EC2 instance "+id.EC2.InstanceID)
	}
	if err != nil {
		return nil, err
	}
	if len(reply.Reservations) != 1 || len(reply.Reservations[0].Instances) != 1 {
		return nil, errors.New("the EC2 API's reply does not list exactly one instance")
	}
	instance := &reply.Reservations[0].Instances[0]
	switch owner := aws.ToString(reply.Reservations[0].OwnerId); {
	case owner != id.Account || aws.ToString(instance.InstanceId) != id.EC2.InstanceID:
		return nil, fmt.Errorf("the EC2 API describes instance %s of account %s", aws.ToString(instance.InstanceId), owner)
	case instance.State == nil || instance.Placement == nil || instance.Placement.AvailabilityZone == nil:
		return nil, errors.New("the EC2 API's reply is incomplete")
	case instance.State.Name != ec2types.InstanceStateNamePending && instance.State.Name != ec2types.InstanceStateNameRunning:
		return nil, notRunning(id.EC2.InstanceID, string(instance.State.Name))
	}
	return instance, nil
}

// errProfileGone means that the instance has no role. It is an error so that it is soon forgotten, as IAM can lag behind EC2.
var errProfileGone = errors.New("IAM no longer has the instance's profile")

func roleOf(ctx context.Context, q *quota, api awsAPI, listed *ec2types.IamInstanceProfile) (awsRole, error) {
	profileARN := aws.ToString(listed.Arn)
	reply, err := paced(ctx, q, func() (*iam.GetInstanceProfileOutput, error) {
		// The ARN may have a path before the name.
		return api.getInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: new(path.Base(profileARN))})
	})
	if _, deleted := errors.AsType[*iamtypes.NoSuchEntityException](err); deleted {
		return awsRole{}, errProfileGone
	}
	if err != nil {
		return awsRole{}, err
	}
	profile := reply.InstanceProfile
	if profile == nil || profile.InstanceProfileId == nil || listed.Id == nil {
		return awsRole{}, fmt.Errorf("IAM does not describe instance profile %s", profileARN)
	}
	// EC2 binds by the id, so a new profile with the old name gives the instance nothing.
	if *profile.InstanceProfileId != *listed.Id {
		return awsRole{}, errProfileGone
	}
	if len(profile.Roles) == 0 {
		return awsRole{}, nil
	}
	return awsRole{aws.ToString(profile.Roles[0].RoleName), aws.ToString(profile.Roles[0].Arn)}, nil
}

func awsFacts(instance *ec2types.Instance) *onboarding.CloudFacts {
	facts := &onboarding.CloudFacts{LookedUp: true, AWS: &onboarding.AWSFacts{ImageID: aws.ToString(instance.ImageId)}}
	for _, group := range instance.SecurityGroups {
		facts.AWS.SecurityGroupIDs = append(facts.AWS.SecurityGroupIDs, aws.ToString(group.GroupId))
		facts.AWS.SecurityGroupNames = append(facts.AWS.SecurityGroupNames, aws.ToString(group.GroupName))
	}
	// The API's order varies, and a change of order must not look like a change.
	slices.Sort(facts.AWS.SecurityGroupIDs)
	slices.Sort(facts.AWS.SecurityGroupNames)
	if len(instance.Tags) > 0 {
		facts.AWS.Tags = map[string]string{}
	}
	for _, tag := range instance.Tags {
		facts.AWS.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, device := range instance.BlockDeviceMappings {
		if device.Ebs != nil && aws.ToString(device.DeviceName) == aws.ToString(instance.RootDeviceName) {
			facts.BootDisk = aws.ToString(device.Ebs.VolumeId)
		}
	}
	addAddress(facts, aws.ToString(instance.PrivateIpAddress), registration.ReachVPC)
	addAddress(facts, aws.ToString(instance.PublicIpAddress), registration.ReachInternet)
	addAddress(facts, aws.ToString(instance.Ipv6Address), registration.ReachVPC)
	var others, public []string
	for _, nic := range instance.NetworkInterfaces {
		for _, address := range nic.PrivateIpAddresses {
			others = append(others, aws.ToString(address.PrivateIpAddress))
			public = append(public, aws.ToString(orZero(address.Association).PublicIp))
		}
		for _, address := range nic.Ipv6Addresses {
			others = append(others, aws.ToString(address.Ipv6Address))
		}
	}
	addOtherAddresses(facts, others)
	addPublicAddresses(facts, public)
	return facts
}
