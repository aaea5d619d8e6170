mod clusters;
mod fleet;
mod model;
mod newcomers;
mod restarts;
mod restraint;
mod sabotage;
mod schedules;
