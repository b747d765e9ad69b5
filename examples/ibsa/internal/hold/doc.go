// Package hold has the commands that hold a registration until they are interrupted: join, service and watch.
package hold
