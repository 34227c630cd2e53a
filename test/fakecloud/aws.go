package fakecloud

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// The account that an AWS serves, and the keys of its administrator.
const (
	Account   = "111122223333"
	AccessKey = "AKIAFAKEADMIN"
	SecretKey = "not-a-secret"
)

// AWS serves EBS, EC2, KMS, STS and Auto Scaling for every region, at one endpoint.
type AWS struct {
	Weather

	regions map[string]*Region
}

// Region is what the account has in one.
type Region struct {
	Snapshots []*Snapshot
	Images    []*Image
	Instances []*Instance
	// Templates maps a launch template's name to the image of each version, and Parameters an SSM parameter to its value.
	Templates      map[string][]string
	Parameters     map[string]string
	Configurations []string
	// Keys maps an alias to who manages its key: AWS or CUSTOMER.
	Keys             map[string]string
	EncryptByDefault bool
	// Broken makes every new image and snapshot fail.
	Broken bool

	name   string
	tokens map[string]token
}

// token remembers an idempotent request, also after its resource is gone.
type token struct{ request, id string }

const defaultKey = "alias/aws/ebs"

// Region returns one by its name.
func (a *AWS) Region(name string) *Region {
	if a.regions == nil {
		a.regions = map[string]*Region{}
	}
	if a.regions[name] == nil {
		a.regions[name] = &Region{name: name, tokens: map[string]token{}, Keys: map[string]string{defaultKey: "AWS"}}
	}
	return a.regions[name]
}

// Key returns the ARN behind an alias or an ARN, or "" if the region has no such key.
func (r *Region) Key(name string) string {
	for alias := range r.Keys {
		if arn := fmt.Sprintf("arn:aws:kms:%s:%s:key/%x", r.name, Account, alias); name == alias || name == arn {
			return arn
		}
	}
	return ""
}

func (r *Region) manager(key string) string {
	for alias, manager := range r.Keys {
		if r.Key(alias) == key {
			return manager
		}
	}
	return ""
}

// call is one request. Only its answer may be written to w.
type call struct {
	*Region

	cloud   *AWS
	w       http.ResponseWriter
	request *http.Request
	body    []byte
	form    url.Values
	// account is the caller's.
	account string
	// isAnswered is true once an action has written its answer itself.
	isAnswered bool
}

var scope = regexp.MustCompile(`Credential=(\w+)/\d{8}/([\w-]+)/(\w+)/aws4_request`)

func (a *AWS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	c := &call{cloud: a, w: w, request: r, body: body, account: Account}
	signed := scope.FindStringSubmatch(r.Header.Get("Authorization") + " Credential=" + r.URL.Query().Get("X-Amz-Credential"))
	if signed == nil {
		http.Error(w, "the request is not signed", http.StatusForbidden)
		return
	}
	key, service := signed[1], signed[3]
	c.Region = a.Region(signed[2])
	if assumed, ok := strings.CutPrefix(key, assumedKey); ok {
		c.account = assumed
	}
	switch service {
	case "ebs":
		c.refuseInJSON(c.ebs())
	case "kms":
		c.refuseInJSON(a.run("kms:"+strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "TrentService."), jsonCodes, c.describeKey))
	default:
		c.form, _ = url.ParseQuery(string(body))
		if r.Method == http.MethodGet {
			c.form = r.URL.Query()
		}
		c.query(service)
	}
}

var (
	jsonCodes = codes{
		refusal{400, "RequestThrottledException", ""}, refusal{500, "InternalServerException", ""},
		refusal{403, "AccessDeniedException", ""},
	}
	xmlCodes = codes{
		refusal{503, "RequestLimitExceeded", ""}, refusal{500, "InternalError", ""}, refusal{403, "UnauthorizedOperation", ""},
	}
)

func (c *call) refuseInJSON(r *refusal) {
	if r != nil {
		c.w.Header().Set("X-Amzn-ErrorType", r.code)
		c.w.WriteHeader(r.status)
		fmt.Fprintf(c.w, `{"__type": %q, "message": %q}`, r.code, r.message)
	}
}

func (c *call) describeKey() *refusal {
	var input struct{ KeyID string }
	if json.Unmarshal(c.body, &input) != nil || c.Key(input.KeyID) == "" {
		return bad("NotFoundException", "no key %s", input.KeyID)
	}
	key := c.Key(input.KeyID)
	fmt.Fprintf(c.w, `{"KeyMetadata": {"KeyId": "id", "Arn": %q, "Enabled": true, "KeySpec": "SYMMETRIC_DEFAULT", "KeyManager": %q}}`, key,
		c.manager(key))
	return nil
}

// actions return the XML inside their response.
var actions = map[string]func(*call) (string, *refusal){
	"ec2:DescribeImages": (*call).describeImages, "ec2:RegisterImage": (*call).registerImage, "ec2:CopyImage": (*call).copyImage,
	"ec2:DeregisterImage": (*call).deregisterImage, "ec2:ModifyImageAttribute": (*call).shareImage,
	"ec2:DescribeImageAttribute": (*call).describeSharing,
	"ec2:DescribeSnapshots":      (*call).describeSnapshots, "ec2:DeleteSnapshot": (*call).deleteSnapshot,
	"ec2:CreateTags":        (*call).createTags,
	"ec2:DescribeInstances": (*call).describeInstances, "ec2:DescribeLaunchTemplates": (*call).describeTemplates,
	"ec2:DescribeInstanceTypes":                (*call).describeInstanceTypes,
	"ec2:DescribeLaunchTemplateVersions":       (*call).describeTemplateVersions,
	"autoscaling:DescribeLaunchConfigurations": (*call).describeConfigurations,
	"sts:GetCallerIdentity":                    (*call).callerIdentity, "sts:AssumeRole": (*call).assumeRole,
	"ec2:GetEbsEncryptionByDefault": (*call).defaultEncryption, "ec2:GetEbsDefaultKmsKeyId": (*call).defaultEncryption,
}

// defaultEncryption answers both questions at once.
func (c *call) defaultEncryption() (string, *refusal) {
	return leaves("ebsEncryptionByDefault", fmt.Sprint(c.EncryptByDefault), "kmsKeyId", defaultKey), nil
}

func (c *call) query(service string) {
	name := c.form.Get("Action")
	var answer string
	r := c.cloud.run(service+":"+name, xmlCodes, func() (r *refusal) {
		action := actions[service+":"+name]
		if action == nil {
			return bad("InvalidAction", "%s is not known here", name)
		}
		if service == "ec2" {
			r = c.authorize("ec2:" + name)
		}
		if r == nil {
			answer, r = action(c)
		}
		return r
	})
	switch {
	case c.isAnswered:
		return
	case r != nil:
		c.w.WriteHeader(r.status)
		answer = wrap("Error", leaves("Code", r.code, "Message", r.message))
		if service == "ec2" {
			answer = wrap("Response", wrap("Errors", answer))
		} else {
			answer = wrap("ErrorResponse", answer)
		}
	case service == "ec2":
		answer = wrap(name+"Response", answer)
	default:
		answer = wrap(name+"Response", wrap(name+"Result", answer))
	}
	fmt.Fprint(c.w, answer)
}

func wrap(name string, inner ...string) string {
	return "<" + name + ">" + strings.Join(inner, "") + "</" + name + ">"
}

// leaves takes names and texts in turn, and leaves out what is empty.
func leaves(pairs ...string) (out string) {
	for i := 0; i < len(pairs); i += 2 {
		var text bytes.Buffer
		_ = xml.EscapeText(&text, []byte(pairs[i+1]))
		if text.Len() > 0 { // a buffer takes all
			out += wrap(pairs[i], text.String())
		}
	}
	return out
}

// list reads NAME.1, NAME.2 and so on.
func (c *call) list(name, suffix string) (values []string) {
	for i := 1; c.form.Has(fmt.Sprint(name, ".", i, suffix)); i++ {
		values = append(values, c.form.Get(fmt.Sprint(name, ".", i, suffix)))
	}
	return values
}

// set pages items into an element.
func (c *call) set(name string, items []string) string {
	items, next := page(&c.cloud.Weather, items, c.form.Get("NextToken"))
	var all string
	for _, item := range items {
		all += wrap("item", item)
	}
	return wrap(name, all) + leaves("nextToken", next)
}

// once returns the resource that a client token has made before, if any.
func (c *call) once(clientToken, request string, create func() string) (id string, ok bool) {
	known, seen := c.tokens[clientToken]
	if !seen || clientToken == "" {
		known = token{request, create()}
		c.tokens[clientToken] = known
	}
	return known.id, known.request == request
}
