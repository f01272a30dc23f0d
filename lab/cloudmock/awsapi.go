package cloudmock

import (
	"cmp"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	lookUpRole       = "arn:aws:iam::" + RoleAccount + ":role/onboarding-look-up"
	externalID       = "mock-external-id"
	webIdentityToken = "mock-web-identity-token"

	// OptInRegion is enabled in RoleAccount, and not in the plane's own.
	OptInRegion = "il-central-1"
)

type partition struct{ name, domain, iamHost, iamRegion string }

func partitionOf(region string) partition {
	switch {
	case strings.HasPrefix(region, "cn-"):
		return partition{"aws-cn", "amazonaws.com.cn", "iam.cn-north-1.amazonaws.com.cn", "cn-north-1"}
	case strings.HasPrefix(region, "us-gov-"):
		return partition{"aws-us-gov", "amazonaws.com", "iam.us-gov.amazonaws.com", "us-gov-west-1"}
	case strings.HasPrefix(region, "eusc-"):
		return partition{"aws-eusc", "amazonaws.eu", "iam.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"}
	}
	return partition{"aws", "amazonaws.com", "iam.amazonaws.com", "us-east-1"}
}

// awsCredentialFiles gives the plane a user in each partition.
func (c *Clouds) awsCredentialFiles() map[string]string {
	files := map[string]string{}
	for name, account := range map[string]string{"aws": Account, "aws-cn": SovereignAccount, "aws-us-gov": SovereignAccount, "aws-eusc": SovereignAccount} {
		p := c.grant(name, account, "user/plane", false)
		files[name] = fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", p.key, p.secret)
	}
	return files
}

func (c *Clouds) routeAWS() {
	c.routes.HandleFunc("POST /{$}", c.serveAWS)
}

// serveAWS is STS, EC2 and IAM, told apart by the scope of the signature.
func (c *Clouds) serveAWS(w http.ResponseWriter, r *http.Request) {
	signed, ok := parseAuthorization(r)
	if !ok {
		c.serveUnsigned(w, r)
		return
	}
	if API(signed.service) == ECS {
		c.serveECS(w, r, signed)
		return
	}
	api, in := API(signed.service), partitionOf(signed.region)
	host := signed.service + "." + signed.region + "." + in.domain
	if api == IAM {
		host = in.iamHost
	}
	if !c.receive(api, host, w, r) {
		return
	}
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	caller, code := c.authenticate(r, signed, body)
	switch action := signed.service + ":" + form.Get("Action"); {
	case code != "":
		awsError(w, api, http.StatusForbidden, code)
	case api == IAM && signed.region != in.iamRegion:
		awsError(w, api, http.StatusForbidden, "SignatureDoesNotMatch")
	case signed.region == OptInRegion && caller.account != RoleAccount:
		awsError(w, api, http.StatusForbidden, "InvalidClientTokenId")
	case action == "sts:GetCallerIdentity":
		writeXML(w, `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>
<Arn>arn:%s:sts::%s:%s</Arn><UserId>MOCK</UserId><Account>%[2]s</Account></GetCallerIdentityResult>
<ResponseMetadata><RequestId>1</RequestId></ResponseMetadata></GetCallerIdentityResponse>
`, caller.partition, caller.account, caller.who)
	case strings.Contains(caller.who, "aws:ec2-instance"):
		awsError(w, api, http.StatusForbidden, "AccessDenied")
	case action == "sts:AssumeRole" && form.Get("RoleArn") == lookUpRole && form.Get("ExternalId") == externalID:
		writeCredentials(w, "AssumeRole", c.grant("aws", RoleAccount, "assumed-role/onboarding-look-up/"+form.Get("RoleSessionName"), true))
	case action == "ec2:DescribeInstances":
		c.describeInstance(w, caller, signed.region, form.Get("InstanceId.1"))
	case action == "iam:GetInstanceProfile":
		c.getInstanceProfile(w, caller, form.Get("InstanceProfileName"))
	default:
		awsError(w, api, http.StatusForbidden, "AccessDenied")
	}
}

// WebIdentityFile holds a token that STS trades for the plane's credentials, as under IRSA.
func (c *Clouds) WebIdentityFile() string { return c.file("web-identity") }

func (c *Clouds) serveUnsigned(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("Action") != "AssumeRoleWithWebIdentity" || r.PostFormValue("WebIdentityToken") != webIdentityToken {
		awsError(w, STS, http.StatusBadRequest, "IncompleteSignature")
		return
	}
	writeCredentials(w, "AssumeRoleWithWebIdentity", c.grant("aws", Account, "assumed-role/plane/pod", true))
}

func writeCredentials(w http.ResponseWriter, action string, p principal) {
	writeXML(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>
<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, action, p.key, p.secret, p.token, p.expires.UTC().Format(time.RFC3339))
}

func (c *Clouds) describeInstance(w http.ResponseWriter, caller principal, region, id string) {
	if !c.withinQuota(EC2, caller.account+region, 20, 100) {
		awsError(w, EC2, http.StatusServiceUnavailable, "RequestLimitExceeded")
		return
	}
	vm, ok := c.find(AWS, func(vm VM) bool { return vm.ID == id && vm.Account == caller.account && vm.Region == region })
	if !ok {
		awsError(w, EC2, http.StatusBadRequest, "InvalidInstanceID.NotFound")
		return
	}
	var groups, tags, profile strings.Builder
	for _, name := range vm.SecurityGroups {
		fmt.Fprintf(&groups, "<item><groupId>sg-%x</groupId><groupName>%s</groupName></item>", name, html.EscapeString(name))
	}
	for key, value := range vm.Tags {
		fmt.Fprintf(&tags, "<item><key>%s</key><value>%s</value></item>", html.EscapeString(key), html.EscapeString(value))
	}
	if vm.Role != "" {
		fmt.Fprintf(&profile, "<iamInstanceProfile><arn>%s</arn><id>AIPA%X</id></iamInstanceProfile>", profileARN(caller, vm.Role), vm.Role)
	}
	state := "running"
	if vm.Stopped {
		state = "stopped"
	}
	writeXML(w, `<DescribeInstancesResponse><reservationSet><item><ownerId>%s</ownerId><instancesSet><item>
<instanceId>%s</instanceId><imageId>%s</imageId><instanceState><name>%s</name></instanceState>
<placement><availabilityZone>%s</availabilityZone></placement><privateIpAddress>%s</privateIpAddress><ipAddress>%s</ipAddress>
<rootDeviceName>/dev/xvda</rootDeviceName><blockDeviceMapping>
<item><deviceName>/dev/xvda</deviceName><ebs><volumeId>%s</volumeId></ebs></item>
<item><deviceName>/dev/sdf</deviceName><ebs><volumeId>vol-data</volumeId></ebs></item></blockDeviceMapping>
<networkInterfaceSet><item><privateIpAddressesSet><item><privateIpAddress>%s</privateIpAddress>
<association><publicIp>%s</publicIp></association></item></privateIpAddressesSet></item></networkInterfaceSet>
<groupSet>%s</groupSet><tagSet>%s</tagSet>%s</item></instancesSet></item></reservationSet></DescribeInstancesResponse>`,
		vm.Account, vm.ID, vm.Image, state, vm.Zone, vm.PrivateIP, vm.PublicIP, vm.Disk, vm.OtherIP, vm.OtherPublicIP, &groups, &tags, &profile)
}

// profileARN has a path, and a name that is not the role's.
func profileARN(caller principal, role string) string {
	return fmt.Sprintf("arn:%s:iam::%s:instance-profile/fleet/%s-profile", caller.partition, caller.account, role)
}

func (c *Clouds) getInstanceProfile(w http.ResponseWriter, caller principal, name string) {
	// AWS does not publish IAM's quota.
	if !c.withinQuota(IAM, caller.account, 5, 10) {
		awsError(w, IAM, http.StatusBadRequest, "Throttling")
		return
	}
	vm, ok := c.find(AWS, func(vm VM) bool { return vm.Account == caller.account && vm.Role+"-profile" == name })
	if !ok || vm.ProfileDeleted {
		awsError(w, IAM, http.StatusNotFound, "NoSuchEntity")
		return
	}
	role := cmp.Or(vm.RecreatedRole, vm.Role)
	writeXML(w, `<GetInstanceProfileResponse><GetInstanceProfileResult><InstanceProfile><Arn>%s</Arn><InstanceProfileId>AIPA%[2]X</InstanceProfileId><Roles><member>
<RoleName>%[2]s</RoleName><Arn>arn:%s:iam::%s:role/%[2]s</Arn></member></Roles></InstanceProfile></GetInstanceProfileResult></GetInstanceProfileResponse>`,
		profileARN(caller, vm.Role), role, caller.partition, caller.account)
}

func writeXML(w http.ResponseWriter, format string, args ...any) {
	w.Header().Set("Content-Type", "text/xml")
	fmt.Fprintf(w, format, args...)
}

func awsError(w http.ResponseWriter, api API, status int, code string) {
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(status)
	detail := "<Error><Code>" + code + "</Code><Message>refused by the mock</Message></Error>"
	if api == EC2 {
		fmt.Fprintf(w, "<Response><Errors>%s</Errors></Response>", detail)
		return
	}
	fmt.Fprintf(w, "<ErrorResponse>%s</ErrorResponse>", detail)
}
