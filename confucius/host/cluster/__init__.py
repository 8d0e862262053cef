"""Running a batch on a Ray cluster. Only `connection` imports Ray.

With the launcher: `executor` gives jobs to nodes, as `placement` advises, through one `link` a node.
On each node: `node` runs them as one machine would, in a `scratch` folder. Files travel in `archives`.
"""
