package restic

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An Environment holds the variables that tell restic where a repository is, and how to get in. Credentials reach
// restic only in this way, since anybody can read a process's arguments.
type Environment map[string]string

// Format keeps the values out of anything that is printed.
func (e Environment) Format(f fmt.State, _ rune) { fmt.Fprint(f, e.Location()) }

const (
	location, locationFile                  = "RESTIC_REPOSITORY", "RESTIC_REPOSITORY_FILE"
	password, passwordFile, passwordCommand = "RESTIC_PASSWORD", "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND"
	cacheDir                                = "RESTIC_CACHE_DIR"
)

// isRestics reports whether a variable is read by restic or by one of its back ends.
func isRestics(name string) bool {
	prefixes := []string{"RESTIC_", "AWS_", "B2_", "AZURE_", "GOOGLE_", "OS_", "ST_", "RCLONE_"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// pathVariables hold paths. They are made absolute, since restic is run in another directory, and maybe by a daemon.
var pathVariables = []string{
	locationFile, passwordFile, cacheDir, "RESTIC_CACERT", "RESTIC_TLS_CLIENT_CERT", "AWS_SHARED_CREDENTIALS_FILE",
	"GOOGLE_APPLICATION_CREDENTIALS", "RCLONE_CONFIG",
}

var hasScheme = regexp.MustCompile(`^[a-z0-9]+:`)

// NewEnvironment picks restic's variables from a list such as os.Environ returns. A repository or a password file that
// is not empty takes the place of those.
func NewEnvironment(variables []string, repository, passwordPath string) (Environment, error) {
	e := Environment{}
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); isRestics(name) && value != "" {
			e[name] = value
		}
	}
	if repository != "" {
		e[location] = repository
		delete(e, locationFile)
	}
	if passwordPath != "" {
		e[passwordFile] = passwordPath
		delete(e, password)
		delete(e, passwordCommand)
	}
	if err := e.check(); err != nil {
		return nil, err
	}
	names := pathVariables
	if path := strings.TrimPrefix(e[location], "local:"); path != "" && !hasScheme.MatchString(path) {
		e[location], names = path, append(slices.Clone(names), location)
	}
	for _, name := range names {
		if path, given := e[name]; given {
			var err error
			if e[name], err = filepath.Abs(path); err != nil {
				return nil, err
			}
		}
	}
	return e, nil
}

func (e Environment) check() error {
	const sudo = "; sudo drops such variables unless it is given --preserve-env"
	switch {
	case e[location] == "" && e[locationFile] == "":
		return errors.New("no repository is named; give --repo, or set RESTIC_REPOSITORY" + sudo)
	case e[password] == "" && e[passwordFile] == "" && e[passwordCommand] == "":
		return errors.New("the repository's password is not given; give --password-file, or set " +
			"RESTIC_PASSWORD_FILE, RESTIC_PASSWORD_COMMAND or RESTIC_PASSWORD" + sudo)
	case e[passwordFile] == "":
		return nil
	}
	if info, err := os.Stat(e[passwordFile]); err != nil {
		return fmt.Errorf("the password file cannot be read: %w", err)
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("the password file %s is not a regular file, and restic must read it several times",
			e[passwordFile])
	} else if info.Size() == 0 {
		return fmt.Errorf("the password file %s is empty", e[passwordFile])
	}
	return nil
}

// passwordInURL captures what comes before the password in a URL.
var passwordInURL = regexp.MustCompile(`(://[^/:\s]*):\S*@`)

// Location says where the repository is, without any password.
func (e Environment) Location() string {
	if e[location] == "" {
		return "the repository named in " + e[locationFile]
	}
	return passwordInURL.ReplaceAllString(e[location], "$1:***@")
}

var isSecret = regexp.MustCompile(`PASS(WORD)?$|SECRET|KEY$|KEY_ID$|TOKEN$|SAS$`).MatchString

// redact removes the credentials from something that restic has said.
func (e Environment) redact(text string) string {
	const shortest = 4 // To blank out less would make every message unreadable, and so give the secret away.
	for name, value := range e {
		if isSecret(name) && len(value) >= shortest {
			text = strings.ReplaceAll(text, value, "***")
		}
	}
	return passwordInURL.ReplaceAllString(text, "$1:***@")
}
