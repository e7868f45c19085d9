//! The tools that models are given. This crate never knows by which protocol they are called.
