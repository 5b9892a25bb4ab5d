//! Checks that a decoded plan keeps the promises on which an interpreter indexes and recurses.

use super::*;

type Checked = Result<(), &'static str>;

fn ensure(holds: bool, broken: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(broken) }
}

pub(super) fn plan(plan: &Plan) -> Checked {
    ensure(plan.entry.index() < plan.workflows.len(), "the entry is no workflow")?;
    plan.workflows.iter().try_for_each(|workflow| Checker { plan, workflow }.workflow())
}

struct Checker<'a> {
    plan: &'a Plan,
    workflow: &'a Workflow,
}

impl Checker<'_> {
    fn workflow(&self) -> Checked {
        let workflow = self.workflow;
        let terminals = matches!(
            workflow.nodes.as_slice(),
            [Node { kind: NodeKind::Done, .. }, Node { kind: NodeKind::Fail(_), .. }, ..]
        );
        ensure(terminals, "the first nodes are not `done` and `fail`")?;
        self.node_id(workflow.entry)?;
        workflow.edges.iter().try_for_each(|edge| self.edge(edge))?;
        (0..).zip(&workflow.nodes).try_for_each(|(id, node)| self.node(NodeId(id), node))?;
        workflow.loops.iter().try_for_each(|each| match &each.cap {
            Cap::Fixed(_) | Cap::Unbounded(_) => Ok(()),
            Cap::Template(template) => self.template(template),
            Cap::Expr(expr) => self.expr(expr),
        })?;
        for foreach in &workflow.foreaches {
            ensure(foreach.edge.index() < workflow.edges.len(), "a foreach has no edge")?;
            self.template(&foreach.over)?;
        }
        self.templates(&workflow.prompts)?;
        self.templates(workflow.presets.values().filter_map(|preset| preset.focus.as_ref()))
    }

    fn node_id(&self, id: NodeId) -> Checked {
        ensure(id.index() < self.workflow.nodes.len(), "a node id is out of range")
    }

    fn repeat(&self, repeat: Repeat) -> Checked {
        let known = match repeat {
            Repeat::Loop(id) => id.index() < self.workflow.loops.len(),
            Repeat::Foreach(id) => id.index() < self.workflow.foreaches.len(),
        };
        ensure(known, "a loop id is out of range")
    }

    fn edge(&self, edge: &Edge) -> Checked {
        self.node_id(edge.from)?;
        self.node_id(edge.to)?;
        if let Some(Guard::Expr(expr)) = &edge.guard {
            self.expr(expr)?;
        }
        edge.repeat.iter().chain(&edge.resets).try_for_each(|repeat| self.repeat(*repeat))?;
        self.templates(edge.with.values())
    }

    fn node(&self, id: NodeId, node: &Node) -> Checked {
        let workflow = self.workflow;
        let edge = |edge: &EdgeId| workflow.edges.get(edge.index());
        let attached = node.outgoing.iter().all(|e| edge(e).is_some_and(|edge| edge.from == id))
            && node.incoming.iter().all(|e| edge(e).is_some_and(|edge| edge.to == id));
        ensure(attached, "a node lists an edge that is not its own")?;
        let mut schemas = node.input.iter().chain(&node.output);
        ensure(schemas.all(|name| workflow.schemas.contains_key(name)), "a schema is missing")?;
        let declared = node.needs.iter().all(|name| workflow.resources.contains_key(name));
        ensure(declared, "a resource is missing")?;
        match &node.kind {
            NodeKind::Done | NodeKind::Wait { .. } => Ok(()),
            NodeKind::Fail(fail) => self.templates(&fail.message),
            NodeKind::Tool(tool) => {
                if let Action::Command(text) | Action::Script { text, .. } = &tool.action {
                    self.template(text)?;
                }
                self.templates(&tool.postcondition)
            }
            NodeKind::Compute(fields) => fields.iter().try_for_each(|(_, expr)| self.expr(expr)),
            NodeKind::Router(router) => self.router(node, router),
            NodeKind::Human(human) => self.prompt(human.instructions).and(self.model(&human.model)),
            NodeKind::Subbot(subbot) => {
                let exists = |child: super::WorkflowId| child.index() < self.plan.workflows.len();
                ensure(subbot.workflow.is_none_or(exists), "a child is missing")?;
                self.templates(subbot.with.values())
            }
            NodeKind::Emit { with, .. } => self.templates(with.values()),
            NodeKind::AwaitAnswers { from, .. } => from.map_or(Ok(()), |from| self.node_id(from)),
            NodeKind::Agent(model) | NodeKind::Judge(model) => self.model(model),
        }
    }

    fn router(&self, node: &Node, router: &Router) -> Checked {
        match router {
            Router::FanOutEach(each) => {
                ensure(node.outgoing.len() == 1, "a fan_out_each has not exactly one edge")?;
                self.template(&each.over)?;
            }
            Router::Llm { model, .. } => self.model(model)?,
            Router::Condition | Router::RoundRobin | Router::FanOutAll(_) => {}
        }
        let Some(fan_out) = router.fan_out() else { return Ok(()) };
        let branches = fan_out.branches.iter().map(|branch| &branch.edge);
        ensure(branches.eq(&node.outgoing), "a router's branches are not its edges")?;
        fan_out.collector.iter().chain(&fan_out.members).try_for_each(|id| self.node_id(*id))
    }

    fn model(&self, model: &Model) -> Checked {
        self.templates(&model.images)?;
        let prompts = [model.system, model.user, model.interaction_prompt];
        prompts.into_iter().try_for_each(|prompt| self.prompt(prompt))
    }

    fn prompt(&self, id: Option<PromptId>) -> Checked {
        ensure(id.is_none_or(|id| id.index() < self.workflow.prompts.len()), "a prompt is missing")
    }

    fn templates<'t>(&self, templates: impl IntoIterator<Item = &'t Template>) -> Checked {
        templates.into_iter().try_for_each(|template| self.template(template))
    }

    fn template(&self, template: &Template) -> Checked {
        template.slots().try_for_each(|slot| {
            ensure(!matches!(slot.reference.root, Root::Local(_)), "a template has a parameter")?;
            self.root(slot.reference.root)
        })
    }

    fn root(&self, root: Root) -> Checked {
        match root {
            Root::Output(id) => self.node_id(id),
            Root::Loop(id) => self.repeat(Repeat::Loop(id)),
            Root::Each(id) => self.repeat(Repeat::Foreach(id)),
            _ => Ok(()),
        }
    }

    fn expr(&self, expr: &Expr) -> Checked {
        // For each term not yet used as an operand: its height, and how many locals it needs bound.
        let mut unused: Vec<Option<(usize, usize)>> = Vec::with_capacity(expr.terms.len());
        for term in &expr.terms {
            let (mut height, mut locals, mut binds) = (1, 0, 0);
            match term {
                Term::Path(Reference { root: Root::Local(n), .. }) => locals = *n as usize + 1,
                Term::Path(reference) => self.root(reference.root)?,
                Term::Call(function, arguments) => {
                    ensure(function.arity().contains(&arguments.len()), "a call has a bad arity")?;
                    binds = function.lambda_parameters();
                }
                _ => {}
            }
            for operand in term.operands().into_iter().rev() {
                let operand = unused.get_mut(operand.index()).and_then(Option::take);
                let (below, needed) = operand.ok_or("an expression is not a tree")?;
                height = height.max(below + 1);
                locals = locals.max(needed.saturating_sub(std::mem::take(&mut binds)));
            }
            ensure(height <= EXPR_DEPTH_MAX, "an expression is too deep")?;
            unused.push(Some((height, locals)));
        }
        ensure(matches!(unused.last(), Some(Some((_, 0)))), "an expression is incomplete")
    }
}
