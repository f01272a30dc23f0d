package attest

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"mesh.internal/onboarding/api/callerid"
)

// homeRegion is where a partition's IAM is. No account can disable it.
func homeRegion(partition string) string {
	return map[string]string{
		"aws": "us-east-1", "aws-cn": "cn-north-1", "aws-us-gov": "us-gov-west-1", "aws-eusc": "eusc-de-east-1",
		"aws-iso": "us-iso-east-1", "aws-iso-b": "us-isob-east-1", "aws-iso-e": "eu-isoe-west-1", "aws-iso-f": "us-isof-south-1",
	}[partition]
}

// loginRegion is where the plane asks STS for its own credentials. Its account may not have enabled the host's region.
func (a *awsAttestor) loginRegion(host awsScope) string {
	own, err := callerid.ParseRegion(cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")))
	switch {
	case err == nil && own.Partition == host.account.partition:
		return own.Name
	case a.config.Endpoints.STS != "":
		// That endpoint is known to serve only the regions of hosts.
		return host.region
	}
	return cmp.Or(homeRegion(host.account.partition), host.region)
}

// login returns the plane's credentials for an account, which are good in all its regions.
func (a *awsAttestor) login(ctx context.Context, home awsScope) (aws.Config, error) {
	account := a.accounts[home.account]
	options := []func(*awsconfig.LoadOptions) error{awsconfig.WithRegion(home.region)}
	if account.CredentialsFile != "" {
		options = append(options, awsconfig.WithSharedCredentialsFiles([]string{account.CredentialsFile}),
			awsconfig.WithSharedConfigFiles([]string{}), awsconfig.WithSharedConfigProfile("default"))
	}
	config, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Config{}, err
	}
	// Loading makes a client for a web identity, as under IRSA, that would know nothing of the plane's endpoints and roots.
	exchange := sts.NewFromConfig(a.aimed(config, home.region, a.config.Endpoints.STS))
	options = append(options, awsconfig.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) { o.Client = exchange }))
	config, err = awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil || account.RoleARN == "" {
		return config, err
	}
	assume := sts.NewFromConfig(a.aimed(config, home.region, a.config.Endpoints.STS))
	config.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(assume, account.RoleARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName, o.Duration = "onboarding-plane", time.Hour
		if account.ExternalID != "" {
			o.ExternalID = &account.ExternalID
		}
	}))
	return config, nil
}

// aimed returns the configuration of a client in a region, with the endpoint that replaces AWS's, if any.
func (a *awsAttestor) aimed(config aws.Config, region, endpoint string) aws.Config {
	// Retries are the quota's business.
	config.Region, config.HTTPClient, config.Retryer = region, a.client, func() aws.Retryer { return aws.NopRetryer{} }
	if endpoint != "" {
		config.BaseEndpoint = new(inRegion(endpoint, region))
	}
	return config
}
