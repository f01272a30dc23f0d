package identity

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
)

// azureAssetTag sets Azure apart from other Hyper-V hosts, whose vendor is the same.
const azureAssetTag = "7783-7084-3265-9085-8269-3286-77"

func readSysfs(sysfs, name string) string {
	text, _ := os.ReadFile(filepath.Join(cmp.Or(sysfs, "/sys"), name))
	return strings.TrimSpace(string(text))
}

func detect(sysfs string) Kind {
	dmi := func(name string) string { return readSysfs(sysfs, "class/dmi/id/"+name) }
	switch product := dmi("product_name"); {
	case dmi("chassis_asset_tag") == azureAssetTag:
		return KindAzure
	case product == "Google Compute Engine", product == "Google", strings.HasPrefix(dmi("product_serial"), "GoogleCloud-"):
		return KindGCP
	case dmi("sys_vendor") == "Amazon EC2", ec2UUID(readSysfs(sysfs, "hypervisor/uuid")):
		return KindAWS
	// One random UUID in 2,048 looks like EC2's, so alone it counts only on Xen.
	case dmi("sys_vendor") == "Xen" && ec2UUID(dmi("product_uuid")):
		return KindAWS
	}
	return KindNone
}

// ec2UUID reports whether a UUID starts with ec2, in either byte order.
func ec2UUID(uuid string) bool {
	uuid = strings.ToLower(uuid)
	return strings.HasPrefix(uuid, "ec2") || len(uuid) >= 8 && uuid[6:8] == "ec" && uuid[4] == '2'
}

// Machine returns a digest of the hardware's own id, or nothing if it has none
// that can be read. An empty sysfs means /sys.
func Machine(sysfs string) string {
	uuid := strings.ToLower(readSysfs(sysfs, "class/dmi/id/product_uuid"))
	// Firmware with no id reports all zeros or all ones.
	if strings.Trim(uuid, "0-") == "" || strings.Trim(uuid, "f-") == "" {
		return ""
	}
	sum := sha256.Sum256([]byte("onboarding.mesh.internal/machine/v1\x00" + uuid))
	return hex.EncodeToString(sum[:16])
}
