package cloudmock

import (
	"cmp"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const ttlHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"

// EndSessions makes EC2's metadata service forget its tokens, as a stop and start does.
func (i *Instance) EndSessions() {
	i.mu.Lock()
	defer i.mu.Unlock()
	clear(i.sessions)
}

// AWSDocument is the content of the VM's identity document.
func (vm VM) AWSDocument() string {
	return toJSON(object{
		"accountId": vm.Account, "instanceId": vm.ID, "region": vm.Region, "availabilityZone": vm.Zone, "imageId": vm.Image,
		"instanceType": "m7g.large", "privateIp": vm.PrivateIP, "pendingTime": "1999-12-31T23:00:00Z", "version": "2017-09-30",
	})
}

// serveAWS is IMDS with session tokens required.
func (i *Instance) serveAWS(w http.ResponseWriter, r *http.Request, vm VM) {
	if r.URL.Path == "/latest/api/token" {
		seconds, err := strconv.Atoi(r.Header.Get(ttlHeader))
		if r.Method != http.MethodPut || err != nil || seconds < 1 || seconds > 21600 {
			http.Error(w, "bad token request", http.StatusBadRequest)
			return
		}
		token := rand.Text()
		i.mu.Lock()
		i.sessions[token] = time.Now().Add(time.Duration(seconds) * time.Second)
		i.mu.Unlock()
		w.Header().Set(ttlHeader, strconv.Itoa(seconds))
		_, _ = io.WriteString(w, token)
		return
	}
	i.mu.Lock()
	expiry := i.sessions[r.Header.Get("X-Aws-Ec2-Metadata-Token")]
	i.mu.Unlock()
	if !time.Now().Before(expiry) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	text := i.awsItem(strings.TrimPrefix(r.URL.Path, "/latest/"), vm)
	if text == "" {
		http.Error(w, "<html><title>404 - Not Found</title></html>", http.StatusNotFound)
		return
	}
	_, _ = io.WriteString(w, text)
}

func (i *Instance) awsItem(path string, vm VM) string {
	switch path {
	case "dynamic/instance-identity/rsa2048":
		return i.clouds.pki.aws.Sign(vm.AWSDocument())
	case "meta-data/identity-credentials/ec2/security-credentials/ec2-instance":
		p := i.clouds.grant(partitionOf(vm.Region).name, vm.Account, "assumed-role/aws:ec2-instance/"+vm.ID, true)
		return toJSON(object{"Code": "Success", "AccessKeyId": p.key, "SecretAccessKey": p.secret, "Token": p.token, "Expiration": p.expires})
	case "meta-data/spot/instance-action":
		if vm.SpotAction == "" {
			return ""
		}
		return toJSON(object{"action": vm.SpotAction, "time": cmp.Or(vm.SpotTime, time.Now().Add(2*time.Minute)).UTC().Format(time.RFC3339)})
	}
	return map[string]string{
		"meta-data/instance-id":                        vm.ID,
		"meta-data/local-ipv4":                         vm.PrivateIP,
		"meta-data/public-ipv4":                        vm.PublicIP,
		"meta-data/placement/region":                   vm.Region,
		"meta-data/placement/availability-zone":        vm.Zone,
		"meta-data/autoscaling/target-lifecycle-state": vm.LifecycleState,
		// Every instance has advice pending, on which none should act.
		"meta-data/events/recommendations/rebalance": `{"noticeTime":"2020-10-27T08:22:00Z"}`,
		"meta-data/events/maintenance/scheduled":     `[{"Code":"system-reboot","State":"active","NotBefore":"21 Jan 2119 09:00:43 GMT"}]`,
	}[path]
}
