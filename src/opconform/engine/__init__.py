"""Running checks. pytest and the command line both drive this.

A `Backend` talks to a host process, which has imported the framework and done nothing else with
it. The host forks the workers that run and judge cases, and replaces those that die.
"""
